"""What the names in a checkpoint mean.

Start reading at `globs.py`, which chooses tensors by key or by variable name. `slots.py` and
`optimizer_state.py` tell weights from an optimizer's state. `graph_rewriting.py` and
`object_paths.py` keep the object graph true when keys go or change.
"""
