# Edits to this file are taken in by the next cycle. (a6c5bcd7)
idea: Part exact copies by a dither within the rounding error, and divide by S a row to a lane, so that
  dependent columns take one round
role: exploit
state: retired
reason: 'by the user: It is part of the family drafts now.'
