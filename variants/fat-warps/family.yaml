# Edits to this file are taken in by the next cycle. (d737be05)
idea: 'Half as many warps with twice the rows and 255 registers each: less to reduce across warps, no
  spills.'
role: near-miss
state: live
