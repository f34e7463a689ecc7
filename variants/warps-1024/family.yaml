# Edits to this file are taken in by the next cycle. (a646af9a)
idea: More and thinner warps hide more latency in the tallest thread blocks
role: exploit
state: retired
reason: Twelve warps of six tiles are adopted
knobs: WARPS_1024
