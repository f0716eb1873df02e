"""Edits: lazy functions from checkpoints to a checkpoint. Values are read only when asked for.

Each file is named for its public function, and `select.py` is the shortest to start with.
`plan.py` applies those of one `convert` in a fixed order.
"""
