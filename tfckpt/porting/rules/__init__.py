"""Rules files: renames and changes of layout that a user writes in TOML.

Start at `parse.py`, which reads one; `apply.py` runs it on a plan. `new_names.py` spells the new
names and `steps.py` changes the tensors. `shipped/` has the families that go to transformers.
"""
