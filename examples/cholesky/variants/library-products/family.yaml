# Edits to this file are taken in by the next cycle. (1712a938)
idea: From n=8192 on the products dominate. Give the updates between wide panels to cuBLAS or Triton in
  FP16, which reach Hopper's full rate, and factor each panel with the tile tasks.
role: exploit
state: live
