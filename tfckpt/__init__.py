"""Inspect, load, edit, convert and run TensorFlow checkpoints without TensorFlow.

import tfckpt
weights = tfckpt.load("model.ckpt")

Each name is imported on first use, so that listing a checkpoint does not wait for NumPy.
"""

import importlib

__version__ = "0.1.0"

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
__all__ = sorted(_HOMES)


def __getattr__(name: str) -> object:
    if name in ("eager", "distributed"):
        return importlib.import_module(f"tfckpt.{name}")
    if name not in _HOMES:
        raise AttributeError(f"module 'tfckpt' has no attribute {name!r}")
    globals()[name] = getattr(importlib.import_module(_HOMES[name]), name)
    return globals()[name]
