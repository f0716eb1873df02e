"""TensorFlow's graph files: GraphDef, MetaGraph and SavedModel, binary or text.

Start at `structure.py`, which says what a graph is. `parsing.py` opens a file, and `metagraph.py`
and `graphdef.py` decode it. `saved_objects.py` and `saved_functions.py` read a TF2 model's objects.
`frozen.py` reads a graph's constants as a checkpoint, and `saved_model.py` writes a SavedModel.
"""
