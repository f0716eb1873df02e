"""What an op is: its signature, attributes, kernel, shape rule and gradient. Nothing runs here.

Start at `define` in registry.py. signature.py and attributes.py parse what it is told, roles.py
lists the parts that an op can play in a graph, and specs.py describes a tensor not yet computed.
"""
