# Edits to this file are taken in by the next cycle. (d715016d)
idea: More warps shorten a small task's chain, but make its sums longer
role: near-miss
state: live
knobs: WARPS_192
