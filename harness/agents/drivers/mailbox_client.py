"""`autoresearch` in a scratch copy: it passes its arguments to the harness, and prints the answer.

Each scratch copy gets this file. It talks through files there, since a sandbox may allow no socket.
"""

import json
import os
import sys
import time

FOLDER, ASKED, ANSWERED = ".mailbox", ".asked", ".answered"


def main() -> int:
    letter = os.path.join(
        os.path.dirname(os.path.realpath(__file__)), FOLDER, f"{time.time_ns()}-{os.getpid()}"
    )
    with open(letter, "w") as file:
        json.dump(sys.argv[1:], file)
    os.rename(letter, letter + ASKED)
    while not os.path.exists(letter + ANSWERED):
        time.sleep(0.05)
    with open(letter + ANSWERED) as file:
        done, text = json.load(file)
    os.unlink(letter + ANSWERED)
    sys.stdout.buffer.write(f"{text}\n".encode(errors="replace"))
    return 0 if done else 1


if __name__ == "__main__":
    sys.exit(main())
