"""The `tfckpt` command. Internal: the public API is in `tfckpt`."""
