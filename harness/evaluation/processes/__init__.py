"""Starting, watching and ending the evaluating processes.

harness ── nursery ─┬─ keeper ── checker
                    ├─ keeper ── worker (candidate)
                    └─ keeper ── worker (rival)

The nursery imports torch once and forks the rest, so a new candidate starts in milliseconds. Each
keeper holds one end of a socket, its lifeline, and kills all below it when the other end closes.
"""
