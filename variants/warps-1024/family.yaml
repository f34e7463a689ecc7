# Edits to this file are taken in by the next cycle. (faca6c8e)
idea: Sixteen thin warps hide more latency
role: near-miss
state: live
knobs: WARPS_1024
