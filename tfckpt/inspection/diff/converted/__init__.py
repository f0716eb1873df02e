"""Working out from the values what a converter made each tensor of. Start at `explain.py`."""
