"""Differentiation. The formulas are not here: each op's definition has its own.

Start at tape.py, the reverse mode. forward.py is the forward mode, custom.py gives a function a
gradient of its own, and check.py compares derivatives with finite differences.
"""
