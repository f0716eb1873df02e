"""Bytes to stored tensors and back. Internal: the public API is in `tfckpt`.

Start at `registry.py`, which lists the formats, and `core/checkpoint.py`, the form that each of
them reads and writes. `discovery/` goes from a path to a format, and `storage/` holds the bytes.
"""
