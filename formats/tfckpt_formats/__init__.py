"""Bytes to stored tensors and back. Internal: the public API is in `tfckpt`."""
