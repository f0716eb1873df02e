"""A part of a model as one plain graph for TensorFlow, in which the nodes keep their names.

Start at `flat_graph.py`, which takes the nodes that are needed, inlines their calls and drops dead
branches. `resources.py` writes the variables and tables, `freeze.py` turns variables into
constants, and `tidy.py` takes out what has no use then.
"""
