# Edits to this file are taken in by the next cycle. (a5eb1e17)
idea: 'Half as many warps with twice the rows and 255 registers each: less to reduce across warps, no
  spills.'
role: near-miss
state: retired
reason: Adopted from 1024 rows on
