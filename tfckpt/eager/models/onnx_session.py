"""Reaching ONNX and onnxruntime, which are an extra, in the executor's own terms."""

from __future__ import annotations

import tempfile
import weakref
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from tfckpt.eager.core.tensor import Tensor
from tfckpt.eager.errors import OpError
from tfckpt.eager.graph.plan import Plan
from tfckpt.eager.opdef.specs import Array, TensorSpec
from tfckpt_formats.errors import import_extra

if TYPE_CHECKING:
    from tfckpt.eager.export.onnx.translate import Translation

_ONLY_FATAL = 4  # Its errors are raised too, and its warnings are for its own developers.


def of_rank(spec: TensorSpec, example: Tensor | Array) -> TensorSpec:
    """An example tells the rank where the graph does not. Its sizes are never taken."""
    return spec if spec.shape is not None else TensorSpec([None] * len(example.shape), spec.dtype)


def translated(plan: Plan, inputs: Mapping[str, TensorSpec], outputs: Sequence[str]) -> Translation:
    import_extra("onnx", "onnx", "ONNX")
    from tfckpt.eager.export.onnx.translate import translate

    return translate(plan, inputs, outputs)


class OnnxSession:
    """Strings are `bytes` here, as in the executor, and text in onnxruntime."""

    def __init__(self, model: Path | bytes) -> None:
        runtime = import_extra("onnxruntime", "onnx", "Running ONNX")
        options = runtime.SessionOptions()
        options.log_severity_level = _ONLY_FATAL
        try:
            source = model if isinstance(model, bytes) else str(model)
            self._session = runtime.InferenceSession(source, options, ["CPUExecutionProvider"])
        except Exception as error:  # Its errors have no common base.
            raise OpError(f"onnxruntime cannot load the model as ONNX: {error}") from None

    @classmethod
    def of(cls, translation: Translation, expose: Sequence[str] = ()) -> OnnxSession:
        """`expose` names inner tensors that are to be outputs too."""
        if translation.fits_one_file:
            return cls(translation.serialized(expose))
        folder = tempfile.TemporaryDirectory(prefix="tfckpt-", ignore_cleanup_errors=True)
        session = cls(translation.write(Path(folder.name, "model.onnx"), expose)[0])
        weakref.finalize(session, folder.cleanup)  # onnxruntime maps the weights.
        return session

    def run(self, outputs: Sequence[str], feeds: Mapping[str, Array]) -> list[Array]:
        try:
            given = {name: _each(bytes.decode, value) for name, value in feeds.items()}
            results = self._session.run(list(outputs), given)
        except Exception as error:
            raise OpError(f"onnxruntime failed: {error}") from None
        return [_each(str.encode, result) for result in results]


def _each(recode: object, value: Array) -> Array:
    if value.dtype != object:
        return value
    return np.asarray(np.frompyfunc(recode, 1, 1)(value), object)  # type: ignore[call-overload]
