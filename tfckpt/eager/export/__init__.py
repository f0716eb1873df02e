"""Writing a graph in a form that another runtime runs.

graphdef.py writes a traced function as TensorFlow's GraphDef. flat/ makes a plain graph of a part
of a model, and onnx/ translates a plan. ../deploy puts those two into files, and checks them.
"""
