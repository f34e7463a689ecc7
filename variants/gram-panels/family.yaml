# Edits to this file are taken in by the next cycle. (f25661f9)
idea: 'One launch, left-looking: a thread block keeps 32 columns in registers, applies earlier panels
  as they are published, and factors its own through a guarded Gram matrix.'
role: exploit
state: live
