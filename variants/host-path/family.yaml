# Edits to this file are taken in by the next cycle. (3f0cd513)
idea: 'At n = 32 the kernel takes 7 µs and the host twice that: two allocations, their frees, and a launch
  through ctypes. Do with less.'
role: structural
state: retired
reason: Lean Python gains 8%; the C++ caller of native-call gains 34%
