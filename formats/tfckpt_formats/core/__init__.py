"""The form that all formats share, and the engine that reads it.

Start at `checkpoint.py`, and go down through `stored_tensor.py` and `slices.py` to `read_plan.py`.
`boxes.py` is the arithmetic under them, and `protocols.py` says what a format must provide.
"""
