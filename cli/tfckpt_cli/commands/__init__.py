"""One module per command, each with a click command named `command`.

A command parses its flags, makes one call to the library, and prints. `merge.py` is the shortest.
A new file here is a new command: `main.py` finds it by its name.
"""
