"""HDF5, with Keras's `.h5`, `.weights.h5` and `.keras` files.

Start at `read.py` or `write.py`. Both open files through `walk.py`.
"""
