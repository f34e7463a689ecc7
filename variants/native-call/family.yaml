# Edits to this file are taken in by the next cycle. (03d3f3b0)
idea: 'Make a tiny call from a C++ extension: check, allocate and launch with no Python between'
role: exploit
state: live
