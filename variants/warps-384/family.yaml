# Edits to this file are taken in by the next cycle. (fb1ff4c8)
idea: The same trade at 384 rows
role: near-miss
state: retired
reason: Eight warps are 20% slower at 352 than twelve
knobs: WARPS_384
