"""Weights in several files under a JSON index, for safetensors, PyTorch and Keras.

Start at `read.py` or `write.py`.
"""
