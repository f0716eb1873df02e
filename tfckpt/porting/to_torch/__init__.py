"""Porting Keras and TF1 layers to a PyTorch state dict.

Start at `target.py`. `kinds.py` tells what each layer is, and `feedforward.py`, `convolutions.py`
or `recurrent.py` makes a `Module` (`modules.py`) of it.
"""
