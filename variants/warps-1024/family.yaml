# Edits to this file are taken in by the next cycle. (27d5b3ea)
idea: Sixteen thin warps hide more latency
role: exploit
state: live
knobs: WARPS_1024
