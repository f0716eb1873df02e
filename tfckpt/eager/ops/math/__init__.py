"""Arithmetic, comparisons, casts, reductions, matrix products and linear algebra.

Start at elementwise.py, where an op and its gradient take a line.
"""
