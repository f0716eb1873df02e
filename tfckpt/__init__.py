"""Inspect, load, edit, convert and run TensorFlow checkpoints without TensorFlow.

    weights = tfckpt.load("model.ckpt")

`__init__.pyi` lists the public names and where each lives. They are imported on first use, so that
listing a checkpoint does not wait for NumPy. Start reading at `reading/load.py`.
"""

from tfckpt.support.lazy_exports import lazy_exports

__version__ = "0.1.0"
__getattr__, __dir__, __all__ = lazy_exports(__name__, subpackages=("distributed", "eager"))
