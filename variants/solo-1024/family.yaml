# Edits to this file are taken in by the next cycle. (db6bafb5)
idea: A thread block with no team needs none of the team's code
role: structural
state: live
