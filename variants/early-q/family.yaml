# Edits to this file are taken in by the next cycle. (865b47d1)
idea: Form Q beside the chain of panels, where a single matrix leaves most of the card idle. Only the
  library gains by it.
role: structural
state: live
