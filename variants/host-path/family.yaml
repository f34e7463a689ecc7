# Edits to this file are taken in by the next cycle. (f4601515)
idea: 'At n = 32 the kernel takes 7 µs and the host twice that: two allocations, their frees, and a launch
  through ctypes. Do with less.'
role: structural
state: live
