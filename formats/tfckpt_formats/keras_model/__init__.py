"""One description of a Keras model, whichever Keras saved it, and in whichever file.

Start at `description.py`. `read.py` finds a file's config, and `configs.py` parses it.
`hdf5_weights.py`, `archive_weights.py` and `saved_model.py` then give each layer its tensors.
"""
