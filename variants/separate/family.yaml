# Edits to this file are taken in by the next cycle. (97c53e85)
idea: Replace dependent columns by their remainders at once, so that they do not end a pass each
role: structural
state: live
