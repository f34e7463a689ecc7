# Edits to this file are taken in by the next cycle. (461155b2)
idea: Bring a later task's columns into L2 while this one works
role: structural
state: retired
reason: Adopted below 1024 rows
