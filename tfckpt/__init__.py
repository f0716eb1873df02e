"""Inspect, load, edit, convert and run TensorFlow checkpoints without TensorFlow.

    weights = tfckpt.load("model.ckpt")

Each name is imported on first use, so that listing a checkpoint does not wait for NumPy.
"""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tfckpt.eager.models.open import load_model
    from tfckpt.edits.average import average
    from tfckpt.edits.cast import cast
    from tfckpt.edits.merge import merge
    from tfckpt.edits.partition import partition
    from tfckpt.edits.rename import rename
    from tfckpt.edits.resize import resize
    from tfckpt.edits.select import select, strip_optimizer
    from tfckpt.edits.use_ema import use_ema
    from tfckpt.inspection.diff.compare import diff
    from tfckpt.inspection.report.page import report
    from tfckpt.inspection.stats.summary import stats
    from tfckpt.integrity.salvage import salvage
    from tfckpt.integrity.verify import verify
    from tfckpt.porting.port import port
    from tfckpt.reading.load import load
    from tfckpt.reading.reader import (
        CheckpointReader,
        TensorSliceReader,
        latest_checkpoint,
        list_variables,
        load_checkpoint,
        load_variable,
    )
    from tfckpt.writing.convert import convert
    from tfckpt.writing.save import save
    from tfckpt.writing.writer import CheckpointWriter
    from tfckpt_formats.core.stored_tensor import StoredTensor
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
    "tfckpt_formats.core.stored_tensor": ("StoredTensor",),
    "tfckpt.reading.reader": (
        "CheckpointReader",
        "TensorSliceReader",
        "latest_checkpoint",
        "list_variables",
        "load_checkpoint",
        "load_variable",
    ),
    "tfckpt.reading.load": ("load",),
    "tfckpt.writing.save": ("save",),
    "tfckpt.writing.writer": ("CheckpointWriter",),
    "tfckpt.writing.convert": ("convert",),
    "tfckpt.edits.average": ("average",),
    "tfckpt.edits.cast": ("cast",),
    "tfckpt.edits.merge": ("merge",),
    "tfckpt.edits.use_ema": ("use_ema",),
    "tfckpt.edits.partition": ("partition",),
    "tfckpt.edits.rename": ("rename",),
    "tfckpt.edits.resize": ("resize",),
    "tfckpt.edits.select": ("select", "strip_optimizer"),
    "tfckpt.integrity.verify": ("verify",),
    "tfckpt.integrity.salvage": ("salvage",),
    "tfckpt.inspection.stats.summary": ("stats",),
    "tfckpt.inspection.diff.compare": ("diff",),
    "tfckpt.inspection.report.page": ("report",),
    "tfckpt.porting.port": ("port",),
    "tfckpt.eager.models.open": ("load_model",),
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
