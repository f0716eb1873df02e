"""Ops that make, reshape, slice, gather and rearrange tensors of any dtype.

Start at shapes.py, whose definitions are the simplest.
"""
