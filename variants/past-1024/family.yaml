# Edits to this file are taken in by the next cycle. (93fe74cf)
idea: A thread block only just larger than 1024 rows serves the sizes up to 10% above it
role: structural
state: retired
reason: Its twelve warps of six tiles now serve every size above 576 rows
