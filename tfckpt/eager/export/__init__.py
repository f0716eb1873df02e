"""Writing a graph in a form that another runtime runs.

graphdef.py writes a traced function as TensorFlow's GraphDef.
"""
