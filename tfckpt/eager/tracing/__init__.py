"""`eager.function`: recording the ops that Python code runs, as a graph.

Start at traced_function.py, which keeps a graph for each kind of argument. recording.py builds one,
and subgraphs.py builds those of conditionals, loops and custom gradients.
"""
