"""`stats`: the figures of each tensor, and how they went over a training run.

Start at `summary.py`. `scanning.py` reads the values on threads, and `moments.py` does the
arithmetic. `all_steps.py` goes through the `saves.py` of a folder, measures each one's
`movement.py`, and looks for `blow_ups.py`. Its results are in `history.py`.
"""
