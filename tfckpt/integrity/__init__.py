"""Finding damage, naming its cause, and saving what it spared.

Start at `verify.py`: `check_slices.py` finds the slices that fail, and `explain.py` turns them into
faults. `salvage.py` builds on that, with `patching.py`. What depends on a format's layout is in
`tfckpt_formats.recovery`.
"""
