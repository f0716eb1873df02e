"""Checkpoints on a Dask cluster, for tensors that fit no single machine.

    embedding = tfckpt.distributed.to_dask("model.ckpt", "embedding")
    tfckpt.distributed.save("halved.ckpt", {"embedding": embedding / 2})

Start reading at `cluster.py`, which reaches the workers. `cluster_runner.py` does the work of
`convert` and `verify` on them, and `device.py` runs eager ops on one.
"""

from importlib import import_module

from tfckpt.support.lazy_exports import lazy_exports
from tfckpt_formats.errors import import_extra

import_extra("distributed", "dask", "Working on a cluster")
import_module(f"{__name__}.serializing").register()  # Workers import this package too.
__getattr__, __dir__, __all__ = lazy_exports(__name__)
