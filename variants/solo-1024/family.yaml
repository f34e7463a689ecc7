# Edits to this file are taken in by the next cycle. (68050660)
idea: A thread block with no team needs none of the team's code
role: exploit
state: retired
reason: Adopted in the champion
