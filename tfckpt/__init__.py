"""tfckpt."""
