"""Running a graph, whether it came from a file or from a trace.

Start at plan.py, which makes a plan in four steps: flatten.py takes the nodes that are needed and
inlines their calls, order.py sorts them, simplify.py folds constants and drops dead branches, and
steps.py turns what is left into calls of the executor. graph_ops.py defines the ops that only
graphs have.
"""
