# Edits to this file are taken in by the next cycle. (9b8d22eb)
idea: Four fat warps halve the partial sums in shared memory
role: near-miss
state: retired
reason: Four warps are 20% slower on mixed input
knobs: WARPS_512
