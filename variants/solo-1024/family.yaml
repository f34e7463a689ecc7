# Edits to this file are taken in by the next cycle. (df36cc39)
idea: A thread block with no team needs none of the team's code
role: exploit
state: live
