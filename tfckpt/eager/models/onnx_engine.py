"""`engine="onnxruntime"`: a plan is translated at its first call, and onnxruntime runs it."""

from __future__ import annotations

import os
from collections.abc import Sequence

from tfckpt.eager.core.tensor import Tensor, unwrap, wrap
from tfckpt.eager.core.variable_buffer import Buffer
from tfckpt.eager.graph.plan import Plan
from tfckpt.eager.models.feeds import Feed
from tfckpt.eager.models.onnx_session import OnnxSession, of_rank, translated
from tfckpt.eager.opdef.specs import TensorSpec
from tfckpt_formats import dtypes


class OnnxEngine:
    """Runs one plan. It translates again for inputs of another rank, or if a weight is assigned."""

    def __init__(self, plan: Plan, feeds: Sequence[Feed]) -> None:
        self._plan, self._feeds = plan, feeds
        self._compiled: dict[object, _Compiled] = {}

    def __call__(self, *inputs: Tensor) -> list[Tensor]:
        # A session's threads do not survive a fork, so each process has its own.
        key = os.getpid(), *((each.dtype, len(each.shape)) for each in inputs)
        compiled = self._compiled.get(key)
        if compiled is None or compiled.is_stale():
            specs = [
                of_rank(TensorSpec(feed.shape, x.dtype), x)
                for feed, x in zip(self._feeds, inputs, strict=True)
            ]
            compiled = self._compiled[key] = _Compiled(self._plan, specs)
        return compiled(inputs)


class _Compiled:
    def __init__(self, plan: Plan, specs: list[TensorSpec]) -> None:
        self._inputs = [f"input/{place}" for place in range(len(specs))]
        self._outputs = [f"output/{place}" for place in range(len(plan.results))]
        translation = translated(plan, dict(zip(self._inputs, specs, strict=True)), self._outputs)
        self._state = translation.state
        self._fetches = self._outputs + [each.output for each in self._state]
        self._session = OnnxSession.of(translation)
        weights = {each for each in plan.held() if isinstance(each, Buffer)}
        weights -= {each.variable for each in self._state}
        self._weights = [(each, each.assignments) for each in weights]

    def is_stale(self) -> bool:
        return any(weight.assignments != seen for weight, seen in self._weights)

    def __call__(self, inputs: Sequence[Tensor]) -> list[Tensor]:
        feeds = dict(zip(self._inputs, map(unwrap, inputs), strict=True))
        feeds |= {s.input: s.variable.share(s.variable.dtype) for s in self._state}
        results = self._session.run(self._fetches, feeds)
        for state, value in zip(self._state, results[len(self._outputs) :], strict=True):
            state.variable.replace(value)
        return [
            wrap(value, dtypes.from_numpy(value.dtype)) for value in results[: len(self._outputs)]
        ]
