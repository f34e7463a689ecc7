# Edits to this file are taken in by the next cycle. (dd5d1099)
idea: The same trade at 384 rows
role: near-miss
state: live
knobs: WARPS_384
