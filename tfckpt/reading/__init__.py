"""Opening a checkpoint and reading its values.

Start reading at `load.py`, and then `reader.py`. `source.py` makes a `Checkpoint` of whatever a
public function is given: a path, a reader, or a mapping of arrays (`from_arrays.py`).
"""
