"""Edits: lazy functions from checkpoints to a checkpoint. Values are read only when asked for."""
