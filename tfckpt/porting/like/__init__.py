"""Filling a template: the result has its names, dtypes, partitions and object graph.

Start at `fill.py`. `units.py` cuts both sides into layers, seen in PyTorch's layout whatever their
own, and `order.py` tells which comes first. `pairing.py` pairs them, by `words.py` among others.
`undo.py` then takes each value from that layout back to the template's.
"""
