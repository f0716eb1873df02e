"""From the path that a person has to the checkpoint, graph or output that it means.

Start at `locate.py`. `locate_graph.py` does the same for models, and `target.py` for outputs.
"""
