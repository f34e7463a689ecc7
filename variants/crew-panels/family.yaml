# Edits to this file are taken in by the next cycle. (5f789216)
idea: 'Shorten the serial chain of a panel: four warps share Cholesky, LU and T, and factor 4 x 4 pivot
  blocks redundantly'
role: exploit
state: live
knobs: wave
