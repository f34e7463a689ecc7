# Edits to this file are taken in by the next cycle. (0baf88c7)
idea: 'One launch, left-looking: a thread block keeps 32 columns in registers, applies earlier panels
  as they are published, and factors its own through a guarded Gram matrix.'
role: exploit
state: retired
reason: Its design lives on in crew-panels
