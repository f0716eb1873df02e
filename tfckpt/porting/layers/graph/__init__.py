"""Forming layers from the ops that use each variable, whatever the variables are called.

Start at `assemble.py`. `wiring.py` follows the forward pass in both directions. `products.py`,
`norms.py` and `slopes.py` each recognize some layers in it, and `cells.py`, `flattens.py` and
`attention.py` tell more of those.
"""
