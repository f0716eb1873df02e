"""Calls, conditionals and loops, and the lists of tensors that loops fill.

Start at control.py. composed.py has the ops that graph optimizers make of several others.
"""
