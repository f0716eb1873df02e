"""Rules files: renames and changes of layout that a user writes in TOML.

Start at `parse.py`, which reads one; `apply.py` runs it on a plan. `shipped/` has BERT and GPT-2.
"""
