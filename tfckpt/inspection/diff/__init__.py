"""`diff`: how two checkpoints differ.

Start at `compare.py`, which fills the `Comparison` of `comparison.py`. `compare_values.py` compares
two tensors, `renames.py` pairs the names that only one side has, and `wording.py` words the result.
"""
