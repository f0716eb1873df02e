"""Models from files: a graph, its variables and its assets.

Start at open.py, which makes the `Model` of model.py. restore.py binds its variables, feeds.py
finds the tensors that a call names, initializers.py fills its tables, and write.py saves it again.
problems.py finds what would stop a call, and explore.py asks ../forward about the graph.
"""
