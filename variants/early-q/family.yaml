# Edits to this file are taken in by the next cycle. (76826cd2)
idea: Form Q beside the chain of panels, where a single matrix leaves most of the card idle. Only the
  library gains by it.
role: structural
state: retired
reason: Screens showed that forming Q from [A, I] would gain about 15%, and only for one matrix of 512
  to 1,024 rows. Spreading a call over more SMs gains more, and is in the workbench of panel-chain.
