"""Finding a model's layers in a checkpoint, which stores only variables.

Start at `surroundings.py`. `tree.py` follows the object graph, `listing.py` groups variables by
their names, and `graph_evidence.py` asks a TF1 graph what each layer does.
"""
