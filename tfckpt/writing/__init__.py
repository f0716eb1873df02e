"""Writing a checkpoint, so that it appears whole or not at all.

Start reading at `save.py`: every write goes through its `Destination`. `convert.py` opens, edits
and writes; `writer.py` takes values one by one; `restorability.py` checks that TensorFlow can
restore the result.
"""
