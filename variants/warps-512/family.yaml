# Edits to this file are taken in by the next cycle. (8c0b407c)
idea: Four fat warps halve the partial sums in shared memory
role: near-miss
state: live
knobs: WARPS_512
