"""`stats`: the figures of each tensor, and the step at which a training run went bad.

Start at `summary.py`. `scanning.py` reads the values on threads, `moments.py` does the arithmetic,
and `history.py` goes through the steps of a folder.
"""
