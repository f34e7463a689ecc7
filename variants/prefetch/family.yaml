# Edits to this file are taken in by the next cycle. (2c8de6cb)
idea: Bring a later task's columns into L2 while this one works
role: structural
state: live
