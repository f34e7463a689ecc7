# Edits to this file are taken in by the next cycle. (ee04e373)
idea: More and thinner warps hide more latency in the tallest thread blocks
role: exploit
state: live
knobs: WARPS_1024
