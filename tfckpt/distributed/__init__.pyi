"""The public API. `__init__.py` imports each of these names on first use."""

from tfckpt.distributed.cluster_save import save as save
from tfckpt.distributed.device import RemoteDevice as RemoteDevice
from tfckpt.distributed.to_dask_array import to_dask as to_dask
