"""The weights of a TF.js model. Start at `read.py`."""
