"""PyTorch's state dicts. They need torch, which is an optional dependency.

Start at `read.py` or `write.py`.
"""
