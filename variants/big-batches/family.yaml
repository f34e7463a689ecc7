# Edits to this file are taken in by the next cycle. (498eb037)
idea: Cut the time of applying earlier panels at 640 x 512 and 60 x 1024, where shared memory, V's traffic
  and phases that do not overlap set the pace.
role: structural
state: live
