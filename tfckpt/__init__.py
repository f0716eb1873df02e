"""Inspect, load, edit, convert and run TensorFlow checkpoints without TensorFlow.

    weights = tfckpt.load("model.ckpt")

Each name is imported on first use, so that listing a checkpoint does not wait for NumPy.
"""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tfckpt.analysis.comparison import diff
    from tfckpt.analysis.statistics import stats
    from tfckpt.conversion import convert
    from tfckpt.diagnosis.salvaging import salvage
    from tfckpt.diagnosis.verification import verify
    from tfckpt.eager.graph.loading import load_model
    from tfckpt.edits.averaging import average
    from tfckpt.edits.casting import cast
    from tfckpt.edits.merging import merge
    from tfckpt.edits.moving_averages import use_ema
    from tfckpt.edits.partitioning import partition
    from tfckpt.edits.renaming import rename
    from tfckpt.edits.resizing import resize
    from tfckpt.edits.selection import select, strip_optimizer
    from tfckpt.loading import load
    from tfckpt.porting.ports import port
    from tfckpt.reader import (
        CheckpointReader,
        TensorSliceReader,
        latest_checkpoint,
        list_variables,
        load_checkpoint,
        load_variable,
    )
    from tfckpt.reporting.page import report
    from tfckpt.saving import save
    from tfckpt.writer import CheckpointWriter
    from tfckpt_formats.dtypes import DType
    from tfckpt_formats.errors import (
        AlreadyExistsError,
        CheckpointError,
        DataLossError,
        InvalidArgumentError,
        LimitError,
        NotFoundError,
        StorageError,
        UnsupportedError,
    )
    from tfckpt_formats.stored import StoredTensor

__version__ = "0.1.0"
__all__ = [
    "AlreadyExistsError",
    "CheckpointError",
    "CheckpointReader",
    "CheckpointWriter",
    "DType",
    "DataLossError",
    "InvalidArgumentError",
    "LimitError",
    "NotFoundError",
    "StorageError",
    "StoredTensor",
    "TensorSliceReader",
    "UnsupportedError",
    "average",
    "cast",
    "convert",
    "diff",
    "latest_checkpoint",
    "list_variables",
    "load",
    "load_checkpoint",
    "load_model",
    "load_variable",
    "merge",
    "partition",
    "port",
    "rename",
    "report",
    "resize",
    "salvage",
    "save",
    "select",
    "stats",
    "strip_optimizer",
    "use_ema",
    "verify",
]

_EXPORTS = {
    "tfckpt_formats.dtypes": ("DType",),
    "tfckpt_formats.errors": (
        "AlreadyExistsError",
        "CheckpointError",
        "DataLossError",
        "InvalidArgumentError",
        "LimitError",
        "NotFoundError",
        "StorageError",
        "UnsupportedError",
    ),
    "tfckpt_formats.stored": ("StoredTensor",),
    "tfckpt.reader": (
        "CheckpointReader",
        "TensorSliceReader",
        "latest_checkpoint",
        "list_variables",
        "load_checkpoint",
        "load_variable",
    ),
    "tfckpt.loading": ("load",),
    "tfckpt.saving": ("save",),
    "tfckpt.writer": ("CheckpointWriter",),
    "tfckpt.conversion": ("convert",),
    "tfckpt.edits.averaging": ("average",),
    "tfckpt.edits.casting": ("cast",),
    "tfckpt.edits.merging": ("merge",),
    "tfckpt.edits.moving_averages": ("use_ema",),
    "tfckpt.edits.partitioning": ("partition",),
    "tfckpt.edits.renaming": ("rename",),
    "tfckpt.edits.resizing": ("resize",),
    "tfckpt.edits.selection": ("select", "strip_optimizer"),
    "tfckpt.diagnosis.verification": ("verify",),
    "tfckpt.diagnosis.salvaging": ("salvage",),
    "tfckpt.analysis.statistics": ("stats",),
    "tfckpt.analysis.comparison": ("diff",),
    "tfckpt.reporting.page": ("report",),
    "tfckpt.porting.ports": ("port",),
    "tfckpt.eager.graph.loading": ("load_model",),
}
_HOMES = {name: module for module, names in _EXPORTS.items() for name in names}


def _import_late(name: str) -> object:
    if name in ("eager", "distributed"):
        return importlib.import_module(f"{__name__}.{name}")
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    globals()[name] = getattr(importlib.import_module(_HOMES[name]), name)
    return globals()[name]


if not TYPE_CHECKING:  # A type checker would take any name at all to exist.
    __getattr__ = _import_late


def __dir__() -> list[str]:
    return __all__
