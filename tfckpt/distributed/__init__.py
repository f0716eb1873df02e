"""Checkpoints on a Dask cluster, for tensors that fit no single machine.

embedding = tfckpt.distributed.to_dask("model.ckpt", "embedding")
tfckpt.distributed.save("halved.ckpt", {"embedding": embedding / 2})
"""

from typing import TYPE_CHECKING

from tfckpt_formats.errors import import_extra

import_extra("distributed", "dask", "Working on a cluster")

from tfckpt.distributed.cluster_save import save  # noqa: E402
from tfckpt.distributed.to_dask_array import to_dask  # noqa: E402

if TYPE_CHECKING:
    from tfckpt.distributed.device import RemoteDevice

__all__ = ["RemoteDevice", "save", "to_dask"]


def __getattr__(name: str) -> object:
    if name != "RemoteDevice":
        raise AttributeError(f"module 'tfckpt.distributed' has no attribute {name!r}")
    from tfckpt.distributed import device  # Only this brings in the executor.

    return device.RemoteDevice
