"""Porting Keras and TF1 layers to a PyTorch state dict.

Start at `target.py`. For each kind of layer, `feedforward.py`, `convolutions.py` or `recurrent.py`
makes a `Module` (`modules.py`).
"""
