# Edits to this file are taken in by the next cycle. (d9ffa825)
idea: Replace dependent columns by their remainders at once, so that they do not end a pass each
role: structural
state: retired
reason: 'Adopted in #25'
