"""One converter for each op, in files by family. `table.py` says how to write one."""

from __future__ import annotations

import importlib
import pkgutil
from functools import cache

from tfckpt.eager.core.operation import Operation
from tfckpt.eager.export.onnx.converters.table import COMPLEX_CONVERTERS, CONVERTERS, Converter


@cache
def _import_families() -> None:
    for family in pkgutil.iter_modules(__path__, f"{__name__}."):
        importlib.import_module(family.name)


def converter_for(operation: Operation) -> Converter | None:
    _import_families()
    is_complex = any(d.is_complex for d in (*operation.input_dtypes, *operation.output_dtypes))
    return (COMPLEX_CONVERTERS if is_complex else CONVERTERS).get(operation.name)


def converted_ops() -> set[str]:
    _import_families()
    return {*CONVERTERS, *COMPLEX_CONVERTERS}
