"""Finding a model's layers in a checkpoint, which stores only variables. No target is assumed.

Start at `layers_of` in `surroundings.py`. It gives each `Layer` (`tree.py`) a kind, and its weights
the roles and layouts that `kinds.py` lists for that kind.

`tree.py` follows the object graph, `listing.py` groups variables by their scopes, and
`described.py` asks a Keras file's config what each layer does. `graph/` forms layers from the ops
that use each variable. Without a graph, `hand_names.py` pairs what the scopes did not explain.
"""
