# Edits to this file are taken in by the next cycle. (a1c1ae18)
idea: Bring V by the copy engine, so that no warp spends instructions on it between two panels
role: structural
state: retired
reason: 'by the user: It is part of the family drafts now.'
