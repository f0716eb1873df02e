"""The part of a model to export: from what the user named, to its inputs and its outputs."""

from __future__ import annotations

import shlex
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from tfckpt.eager.core.tensor import unwrap
from tfckpt.eager.forward.shapes import Known, merged
from tfckpt.eager.graph.graph_ops import PLACEHOLDERS
from tfckpt.eager.graph.plan import Plan
from tfckpt.eager.models.feeds import Feed
from tfckpt.eager.models.model import Model
from tfckpt.eager.opdef.specs import Array, Shape, TensorSpec
from tfckpt_formats.errors import InvalidArgumentError, UnsupportedError, option, some_of
from tfckpt_formats.graphs.signature import Endpoint, SignatureDef
from tfckpt_formats.graphs.structure import Ref

_MOST_ENDS = 16  # A graph with more was not frozen for its outputs.


class End(NamedTuple):
    """An input or an output."""

    ref: Ref
    spec: TensorSpec
    example: Array | None = None


@dataclass(frozen=True)
class Cut:
    """Use it while its model is `_working`."""

    model: Model  # With the constants fixed. An export must compute what this does.
    inputs: dict[str, End]
    outputs: dict[str, End]
    notes: list[str]

    @property
    def feeds(self) -> tuple[str, ...]:
        return tuple(str(end.ref) for end in self.inputs.values())

    @property
    def fetches(self) -> tuple[str, ...]:
        return tuple(str(end.ref) for end in self.outputs.values())

    @cached_property
    def training_notes(self) -> list[str]:
        return self.model.training_notes(self.fetches, dict.fromkeys(self.feeds))

    @cached_property
    def written(self) -> Model:
        """The model to write. Dropout that the constants turn off is as good as gone."""
        plans = self.plan_of(self.model).with_callees()
        draws = any(task.work.op.startswith("Random") for each in plans for task in each.tasks)
        return self.model.for_inference() if draws and not self.training_notes else self.model

    def plan_of(self, model: Model) -> Plan:
        """With its tables filled."""
        call = model._call(self.fetches, self.feeds, None)
        model._initialize(call)
        return call.plan


def cut_of(
    model: Model,
    signature: str | None,
    examples: Mapping[str, Any],
    fetches: Sequence[str],
    constants: Mapping[str, Any],
) -> Cut:
    """`examples` has the inputs that were named, each with its example or None."""
    signature = signature or model.usual_signature
    known = model._stored_signature(signature)
    names = fetches or ([*known.outputs] if signature else _suggested(model))
    outputs = {name: model._find(name, known.outputs, known) for name in names}
    if lacking := [name for name, ref in outputs.items() if not model._names.has_value(ref)]:
        raise InvalidArgumentError(f"{some_of(lacking)} has no value, so it cannot be an output")
    if not outputs:
        raise InvalidArgumentError(f"the signature {signature!r} has no outputs")
    named = _by_tensor(model, known, [*examples, *constants])
    fixed = {ref: name for ref, name in named.items() if name in constants}
    model = model._with_constants(
        {ref: model._names.feed(name, ref).tensor(constants[name]) for ref, name in fixed.items()}
    )

    given = {ref: name for ref, name in named.items() if ref not in fixed}
    declared = {e.tensor: name for name, e in known.inputs.items() if e.tensor not in fixed}
    needed = model._explorer.needed_for([*outputs.values()], [*given, *declared])
    if not fetches and given.keys() <= declared.keys():  # Its callers pass all, used or not.
        needed += declared
    notes = [f"the outputs do not depend on {n!r}" for r, n in given.items() if r not in needed]
    labels = {ref: declared.get(ref, str(ref)) for ref in [*given, *needed]} | given
    switches = {
        ref: value
        for ref, value in model._explorer.switches.items()
        if ref in labels and ref not in given and ref not in declared
    }
    if switches:
        model = model._with_constants(
            {ref: model._names.feed(str(ref), ref).tensor(value) for ref, value in switches.items()}
        )
        notes += [
            f"{str(ref)!r} is fixed at {value}, for inference" for ref, value in switches.items()
        ]
        needed = model._explorer.needed_for([*outputs.values()], [*given, *declared])
        labels = {ref: n for ref, n in labels.items() if ref in (*needed, *given, *declared)}

    inputs = {n: _input(model, n, ref, examples.get(n), known) for ref, n in labels.items()}
    cut = Cut(model, inputs, _outputs(model, outputs, inputs.values(), known), notes)
    if problems := model.problems(cut.fetches, cut.feeds):
        raise InvalidArgumentError(f"it cannot be exported: {'; '.join(problems[:3])}")
    return cut


def _by_tensor(model: Model, known: SignatureDef, names: Iterable[str]) -> dict[Ref, str]:
    found: dict[Ref, str] = {}
    for name in names:
        ref = model._find(name, known.inputs, known)
        if ref in found:
            raise InvalidArgumentError(
                f"{found[ref]!r} and {name!r} are one tensor. Give it once, as an input or as a "
                "constant"
            )
        found[ref] = name
    return found


def _suggested(model: Model) -> list[str]:
    """The outputs of a graph without a usual signature, if there is no doubt about them."""
    if model.signatures:
        choice = option("--signature", "signature=")
        raise InvalidArgumentError(f"choose one with {choice}: {some_of(model.signatures, 20)}")
    suggestions = model.suggestions
    if ends := _frozen_outputs(model):
        return ends
    if suggestions and suggestions[0].is_clear:
        return [suggestions[0].fetch]
    if not suggestions:
        raise InvalidArgumentError(
            f"nothing in the graph looks like an output. Name one with "
            f"{option('--fetch', 'fetches=')}; `tfckpt signatures --nodes` lists the nodes."
        )
    best = suggestions[0].fetch
    choice = option(f"--fetch {shlex.quote(best)}", f"fetches={[best]}")
    raise InvalidArgumentError(
        f"the graph has several networks. Choose the output, as in {choice}. The likeliest are "
        f"{some_of(each.fetch for each in suggestions)}; `tfckpt signatures` tells more."
    )


def _frozen_outputs(model: Model) -> list[str]:
    """Whoever froze a graph cut it down to its outputs, so all are wanted, but for a loss."""
    if model.variables or not model.suggestions or len(model.ends) > _MOST_ENDS:
        return []
    best = model.suggestions[0]
    ends = [f"{name}:0" for name in model.ends if model._names.has_value(Ref(name))]
    if best.fetch not in ends:
        return []
    others = [model.suggestion_for(end) for end in ends if end != best.fetch]
    alike = (each for each in others if each.inputs and each.inputs.keys() <= best.inputs.keys())
    return [best.fetch, *(each.fetch for each in alike)]


def _input(model: Model, name: str, ref: Ref, example: Any, known: SignatureDef) -> End:
    feed = model._names.feed(name, ref)
    declared = _stated(known.inputs).get(ref)
    dtype, shape, _ = declared or model._explorer.known_of([ref], {})[0]
    dtype, shape = feed.dtype or dtype, merged(feed.shape, shape)
    value = None
    if example is not None:
        is_binding = declared or model._names.node(ref).op in PLACEHOLDERS
        tensor = Feed(name, ref, dtype, shape if is_binding else None).tensor(example)
        dtype, shape, value = tensor.dtype, _admitting(shape, tensor.shape), unwrap(tensor)
    if dtype is None:
        how = option(f"--input {shlex.quote(name + '=example.npy')}", f"inputs={{{name!r}: array}}")
        raise InvalidArgumentError(f"nothing tells the dtype of {name!r}. Give an example: {how}")
    return _end(name, End(ref, TensorSpec(shape, dtype), value))


def _stated(ends: Mapping[str, Endpoint]) -> dict[Ref, Known]:
    """The oldest signatures have only names."""
    return {e.tensor: Known(e.dtype, e.shape) for e in ends.values() if e.dtype.is_numpy_compatible}


def _admitting(shape: Shape, example: tuple[int, ...]) -> Shape:
    """A size that follows from the part that is cut off, such as a batch's, does not bind."""
    if shape is None or len(shape) != len(example):
        return None
    return tuple(
        size if size == given else None for size, given in zip(shape, example, strict=True)
    )


def _outputs(
    model: Model, refs: Mapping[str, Ref], inputs: Iterable[End], known: SignatureDef
) -> dict[str, End]:
    fed = {end.ref: Known(end.spec.dtype, end.spec.shape) for end in inputs}
    is_whole = fed.keys() <= {each.tensor for each in known.inputs.values()}
    stated = _stated(known.outputs)
    if is_whole and stated.keys() >= set(refs.values()):
        found = [stated[ref] for ref in refs.values()]
    else:
        found = model._explorer.known_of([*refs.values()], fed)
    outputs = {}
    for (name, ref), (inferred, shape, _) in zip(refs.items(), found, strict=True):
        dtype = inferred or model._names.feed(name, ref).dtype
        if dtype is None:
            raise UnsupportedError(f"nothing tells the dtype of {name!r}. Fetch another tensor")
        outputs[name] = _end(name, End(ref, TensorSpec(shape, dtype)))
    return outputs


def _end(name: str, end: End) -> End:
    if not end.spec.dtype.is_numpy_compatible:
        raise UnsupportedError(
            f"{name!r} is a {end.spec.dtype}, and a model takes and gives only arrays. "
            "Cut it at another tensor"
        )
    return end
