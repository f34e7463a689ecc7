# Edits to this file are taken in by the next cycle. (a352eef8)
idea: A thread block only just larger than 1024 rows serves the sizes up to 10% above it
role: structural
state: live
