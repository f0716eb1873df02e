"""The formats of other libraries: safetensors, .npz, HDF5, Keras files and PyTorch's.

Each holds whole arrays under keys. A format's module gives `contents`, which lists a file as any
program would see it, and writes a `Packed`. What a checkpoint has beyond that (partitions, odd
names, the object graph) goes into a manifest: `common/pack.py` makes it and `common/unpack.py`
applies it. Start at `safetensors.py`, the simplest.

TFLite, TF.js and ONNX models and `.npy` files are only read, and so have no manifest.
"""

MANIFEST_NAME = "tfckpt"  # Its key in a file's metadata.
MANIFEST_VERSION = 1
