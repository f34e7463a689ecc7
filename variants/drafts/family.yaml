# Edits to this file are taken in by the next cycle. (db8ac2dc)
idea: The next task applies a panel from the panel itself and two 32 x 32 inverses, so that V and T leave
  the chain
role: exploit
state: live
