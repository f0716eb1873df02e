"""Reading what is left of a damaged checkpoint, and telling what happened to it.

Only bytes under a matching checksum count. Start at `remains.py`, which serves any format;
`bundles.py` and `v1_files.py` extend it for V2 and V1. The `explain_*.py` files each name the
accident behind one kind of damaged file.
"""
