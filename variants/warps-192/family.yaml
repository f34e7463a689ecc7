# Edits to this file are taken in by the next cycle. (3e4a6edc)
idea: More warps shorten a small task's chain, but make its sums longer
role: near-miss
state: retired
reason: Four warps lose; twelve are adopted for small batches
knobs: WARPS_192
