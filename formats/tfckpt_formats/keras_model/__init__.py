"""One description of a Keras model, whichever Keras saved it, and in whichever file.

Start at `description.py`, then `read.py`. `hdf5_model.py`, `archive_model.py` and `saved_model.py`
find the config and give each layer its tensors, and `configs.py` parses the config. `archive.py`
is the reader and the writer of the `.keras` format.
"""
