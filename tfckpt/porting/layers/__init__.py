"""Finding a model's layers in a checkpoint, which stores only variables.

Start at `surroundings.py`. `tree.py` follows the object graph, `listing.py` groups variables by
their names, `described.py` asks a Keras file's config what each layer does, and
`graph_evidence.py` asks a TF1 graph.
"""
