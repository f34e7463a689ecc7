# Edits to this file are taken in by the next cycle. (092f659b)
idea: 'Make a tiny call from a C++ extension: check, allocate and launch with no Python between'
role: structural
state: live
