"""A loaded model: a graph with its variables, to be called by signature or by tensor names."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np

from tfckpt.eager.checkpoint_variables import Variables
from tfckpt.eager.core import context
from tfckpt.eager.core.as_tensor import as_tensor
from tfckpt.eager.core.asset_files import Assets, confined_to
from tfckpt.eager.core.limits import Limits, check_size, limited
from tfckpt.eager.core.tensor import Tensor, wrap
from tfckpt.eager.core.variable_buffer import Buffer
from tfckpt.eager.core.variables import Variable
from tfckpt.eager.errors import UnknownOpError
from tfckpt.eager.forward.records import ForwardPass, Suggestion
from tfckpt.eager.graph.flatten import Work
from tfckpt.eager.graph.graph_ops import PLACEHOLDERS
from tfckpt.eager.graph.node_kernels import DEAD
from tfckpt.eager.graph.plan import Plan, Planner
from tfckpt.eager.graph.resources import Resources
from tfckpt.eager.models.feeds import Feed, Names
from tfckpt.eager.models.initializers import Initializer
from tfckpt.eager.models.onnx_engine import OnnxEngine
from tfckpt.eager.models.problems import failure_of, missing_files, missing_values
from tfckpt.eager.models.restore import Restorer
from tfckpt.eager.opdef.specs import TensorSpec, describe
from tfckpt_formats.core.checkpoint import Checkpoint, collector_paused
from tfckpt_formats.errors import (
    CheckpointError,
    InvalidArgumentError,
    MissingTensorError,
    some_of,
    suggest,
)
from tfckpt_formats.graphs.constants import Constant
from tfckpt_formats.graphs.metagraph import MetaGraph
from tfckpt_formats.graphs.signature import Endpoint, SignatureDef
from tfckpt_formats.graphs.structure import Ref
from tfckpt_formats.storage import Location, PathLike, StorageOptions
from tfckpt_formats.storage.forks import new_lock

if TYPE_CHECKING:
    from tfckpt.eager.models.explore import Explorer

_MOST_CALLS_KEPT = 256


class _Call(NamedTuple):
    """All that one choice of fetches and feeds needs."""

    plan: Plan
    initializers: list[Plan]
    fetches: list[Ref]  # Those that have a value.
    feeds: list[Feed]
    unsupported: list[str]
    unfed: list[str]
    engine: OnnxEngine | None


class Model:
    """What `tfckpt.load_model` gives: a graph with its variables. `with` closes it.

    Attributes:
        path: The graph's file.
        tags: The tags of the graph that was chosen.
        signatures: Each `Signature`, by its name.
        variables: Its `Variables`, by key or by their own names. Calls see what is assigned.
        trainable_variables: A list of those that training may change.

    Example:
        >>> with tfckpt.load_model("sample_checkpoints/saved_model") as model:
        ...     print(model.variables["hidden/kernel"].shape)
        ...     print(model.signatures["serving_default"](ids=[[1, 2, 3, 4]])["logits"].shape)
        (16, 32)
        (1, 3)
    """

    def __init__(
        self,
        file: Location,
        content: MetaGraph,
        checkpoint: Checkpoint | None,
        limits: Limits,
        *,
        borrowed: bool = False,
        on_onnxruntime: bool = False,
    ) -> None:
        self.path = str(file)
        self.tags = content.tags
        self._file, self._limits = file.absolute(), limits
        self._to_close = None if borrowed else checkpoint
        self._closed, self._on_onnxruntime = False, on_onnxruntime
        self._assets = Assets(file)
        self._names = Names(content.graph, limits)
        self._planner = Planner(content.graph, Resources(not content.object_based), limits)
        self._constants = {
            ref: Work(ref.node, "Const", {"value": as_tensor(b"assets/" + name)})
            for ref, name in content.assets.items()
        }
        self._calls: dict[object, _Call] = {}
        self._lock = new_lock()
        self.variables = Variables({}, None)
        self._collected = content.collected
        self._asset_refs, self._asset_names = list(content.assets), list(content.assets.values())
        self._variable_checks: dict[Buffer, Callable[[], None]] = {}
        restores: list[Work] = []
        if checkpoint:
            with self._working(), collector_paused():
                restorer = Restorer(content, self._planner, checkpoint)
                self.variables, restores = restorer.bind()
                self._variable_checks = restorer.checks
        self._initializer = Initializer(
            self._planner, restores, content.initializers, self._constants
        )
        self.signatures = _Signatures(
            {name: Signature(self, name, each) for name, each in content.signatures.items()}
        )

    @property
    def trainable_variables(self) -> list[Variable]:
        return [variable for variable in self.variables.values() if variable.trainable]

    @property
    def usual_signature(self) -> str | None:
        """The signature that commands take by default: that for serving, or the only one."""
        names = list(self.signatures)
        usual = (name for name in ("serving_default", "default", "__call__") if name in names)
        return next(usual, names[0] if len(names) == 1 else None)

    @property
    def nodes(self) -> dict[str, str]:
        """The op of each node that `run` can name, those inside function calls included."""
        with self._working():
            return dict(self._names.ops)

    @property
    def placeholders(self) -> dict[str, TensorSpec]:
        """The graph's own inputs. `run` can feed any other tensor as well."""
        nodes = self._planner.graph.nodes.values()
        names = [node.name for node in nodes if node.op in PLACEHOLDERS]
        with self._working():
            feeds = [self._names.feed(name, Ref(name)) for name in names]
        return {str(f.ref): TensorSpec(f.shape, f.dtype) for f in feeds if f.dtype is not None}

    @property
    def ends(self) -> list[str]:
        """The nodes whose results nothing uses. In a frozen graph these are the outputs."""
        with self._working():
            return self._names.ends()

    @property
    def suggestions(self) -> list[Suggestion]:
        """The tensors that are most likely the model's prediction, best first, and five at most."""
        with self._exploring() as explorer:
            return list(explorer.suggestions)

    def suggestion_for(self, fetch: str) -> Suggestion:
        """Find what it takes to compute a tensor of your own choice.

        Args:
            fetch: Its name, as for `run`.

        Returns:
            Its inputs and switches.
        """
        with self._exploring() as explorer:
            return explorer.suggestion(self._names.find(fetch))

    def forward_pass(
        self, fetches: str | Iterable[str] | None = None, *, signature: str | None = None
    ) -> ForwardPass:
        """List the ops that compute some tensors, with every switch set for inference.

        Args:
            fetches: As for `run`. By default the signature's outputs, or the first suggestion.
            signature: As for `run`.

        Returns:
            The steps, with their attributes, shapes and variables.

        Raises:
            NotFoundError: A name is unknown, or the graph has no output to suggest.
        """
        known = self._stored_signature(signature)
        if fetches is None:
            fetches = known.outputs if signature else [self._best_suggestion()]
        names = (fetches,) if isinstance(fetches, str) else fetches
        labels = {endpoint.tensor: name for name, endpoint in known.inputs.items()}
        with self._exploring() as explorer:
            refs = [self._find(name, known.outputs, known) for name in names]
            notes = explorer.lasting_notes(refs)
            # Dropout that the switches turn off is as good as gone.
            shown = explorer if notes else self.for_inference()._explorer
            return replace(shown.forward_pass(refs, labels), notes=notes)

    def training_notes(
        self,
        fetches: str | Iterable[str],
        feeds: Mapping[str, Any] | None = None,
        *,
        signature: str | None = None,
    ) -> list[str]:
        """Tell whether `run` would go through dropout, or normalize with batch statistics.

        Args:
            fetches, signature: As for `run`.
            feeds: As for `run`. Only single numbers and bools matter, so others may be None.

        Returns:
            A sentence for each of the two that it would, with the way to avoid it.
        """
        fetches = (fetches,) if isinstance(fetches, str) else tuple(fetches)
        feeds = feeds or {}
        with self._exploring() as explorer:
            call = self._call(fetches, tuple(feeds), signature)
            pairs = zip(call.feeds, feeds.values(), strict=True)
            scalars = {feed.ref: feed.scalar(value) for feed, value in pairs}
            return explorer.training_notes(call.plan, call.fetches, scalars)

    def for_inference(self) -> Model:
        """Take dropout out, use moving averages for batch statistics, and turn every switch off.

        Returns:
            A model with the same names, signatures and variables, whose switches need no feed.
            Its `save` writes the graph as it was.
        """
        from tfckpt.eager.forward.inference import for_inference  # Late, as `_explorer`.

        with self._working():
            graph = for_inference(self._planner.graph)
        twin = self._twin()
        twin._names = Names(graph, self._limits)
        twin._planner = Planner(graph, self._planner.resources, self._limits)
        return twin

    def run(
        self,
        fetches: str | Iterable[str],
        feeds: Mapping[str, Any] | None = None,
        *,
        signature: str | None = None,
    ) -> list[Any]:
        """Compute tensors from others. Only what the fetches need is run.

        Args:
            fetches: The names of the tensors to compute. One without `:0` means the node's
                first output.
            feeds: Values for placeholders, or for any other tensors, by name.
            signature: A signature whose names for inputs and outputs can be used too.

        Returns:
            A tensor for each fetch, or None for a node with no output.

        Raises:
            NotFoundError: A name is unknown.
            InvalidArgumentError: A feed is missing or does not fit.
            UnknownOpError: The fetches need ops that tfckpt lacks.
            LimitError: The call passed one of its `Limits`.

        Example:
            >>> model = tfckpt.load_model("sample_checkpoints/v2/model.ckpt-300.meta")
            >>> [logits] = model.run(["logits:0"], {"ids:0": [[1, 2, 3, 4]]})
            >>> logits.shape
            (1, 3)
        """
        self._require_open()
        fetches = (fetches,) if isinstance(fetches, str) else tuple(fetches)
        feeds = feeds or {}
        with self._working():
            call = self._call(fetches, tuple(feeds), signature)
            return self._execute(call, fetches, feeds.values())

    def unsupported_ops(
        self, fetches: Iterable[str], feeds: Iterable[str] = (), *, signature: str | None = None
    ) -> list[str]:
        """Find the ops that `run` would need, and that tfckpt lacks. Nothing is run to tell.

        Args:
            fetches, signature: As for `run`.
            feeds: The names that would be fed.

        Returns:
            The ops' names, sorted.
        """
        with self._working():
            return list(self._call(tuple(fetches), tuple(feeds), signature).unsupported)

    def problems(
        self, fetches: Iterable[str], feeds: Iterable[str] = (), *, signature: str | None = None
    ) -> list[str]:
        """Find what else would stop `run`: a missing variable, table, asset or input.

        The tables that the call needs are filled to tell, and no variable is read.

        Args:
            fetches, feeds, signature: As for `unsupported_ops`.

        Returns:
            A sentence for each. It is empty if there is none, or if some op is unsupported.
        """
        with self._working():
            call = self._call(tuple(fetches), tuple(feeds), signature)
            if call.unsupported:  # Its initializers may not run, so there is no telling.
                return []
            if call.unfed:
                return [f"it needs a value for {some_of(call.unfed, 40)}, which it does not take"]
            found = list(failure_of(lambda: self._initialize(call))) or [
                *missing_values(call.plan, self._variable_checks),
                *missing_files(call.plan, self._assets, self._asset_names),
            ]
        return list(dict.fromkeys(found))

    def save(self, path: PathLike, *, storage_options: StorageOptions = None) -> str:
        """Write the model with its variables as they are now.

        Args:
            path: A folder for a SavedModel, or a prefix for a `.meta` with its checkpoint.
            storage_options: Settings for a remote store, as fsspec takes them.

        Returns:
            The path to give `load_model`.

        Raises:
            AlreadyExistsError: Another model is there.
            UnsupportedError: It is a frozen graph, with no variables to save.

        Example:
            >>> tfckpt.load_model("sample_checkpoints/saved_model").save("tuned")
            'tuned'
        """
        from tfckpt.eager.models.write import save_model  # Late: few programs need the writers.

        self._require_open()
        return save_model(self._file, self.variables, path, storage_options)

    def close(self) -> None:
        """Let go of the checkpoint's files. The model can then neither run nor be saved.

        Results, and variables that were read, stay valid. A reader that was given as the
        `checkpoint` stays open.
        """
        self._closed = True
        if self._to_close is not None:
            self._to_close.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        signatures = some_of(self.signatures) or "none"
        return f"<Model {self.path!r}: {len(self.variables)} variables, signatures {signatures}>"

    def _twin(self) -> Model:
        """A copy that shares the variables, and has planned nothing yet."""
        twin = copy.copy(self)
        twin._calls = {}
        vars(twin).pop("_explorer", None)
        twin.signatures = _Signatures(
            {name: Signature(twin, name, each._stored) for name, each in self.signatures.items()}
        )
        return twin

    def _with_constants(self, values: Mapping[Ref, Tensor]) -> Model:
        """The same model, sharing its variables, in which some tensors are fixed."""
        fixed = self._twin()
        fixed._constants = self._constants | {
            ref: Work(ref.node, "Const", {"value": Constant.of(np.asarray(value))})
            for ref, value in values.items()
        }
        fixed._on_onnxruntime = False
        return fixed

    def _require_open(self) -> None:
        if self._closed:
            raise InvalidArgumentError(f"{self.path}: the model was closed. Load it again.")

    @contextmanager
    def _working(self) -> Iterator[None]:
        try:
            with limited(self._limits), confined_to(self._assets):
                yield
        except CheckpointError as error:
            raise locating(self.path, error) from error.__cause__

    @cached_property
    def _explorer(self) -> Explorer:
        from tfckpt.eager.models.explore import Explorer  # Late: a plain call does not need it.

        return Explorer(self._planner, self._constants, self.variables, self._collected)

    @contextmanager
    def _exploring(self) -> Iterator[Explorer]:
        with self._lock, self._working():
            yield self._explorer

    def _best_suggestion(self) -> str:
        if not self.suggestions:
            raise MissingTensorError(
                f"{self.path}: nothing in the graph looks like an output. Name a tensor; "
                "`tfckpt signatures --nodes` lists them."
            )
        return self.suggestions[0].fetch

    def _stored_signature(self, name: str | None) -> SignatureDef:
        return SignatureDef({}, {}) if name is None else self.signatures[name]._stored

    def _find(self, name: str, endpoints: Mapping[str, Endpoint], known: SignatureDef) -> Ref:
        calls = [endpoint.tensor.node for endpoint in known.outputs.values()]
        return self._names.find(str(endpoints[name].tensor) if name in endpoints else name, calls)

    def _call(
        self, fetches: tuple[str, ...], feeds: tuple[str, ...], signature: str | None
    ) -> _Call:
        key = fetches, feeds, signature
        if call := self._calls.get(key):
            return call
        with self._lock, collector_paused():
            call = self._plan(fetches, feeds, signature)
            if len(self._calls) >= _MOST_CALLS_KEPT:
                self._calls.clear()
            if not call.unsupported:  # The user may yet register them.
                self._calls[key] = call
        return call

    def _plan(self, fetches: Sequence[str], fed: Sequence[str], signature: str | None) -> _Call:
        names, known = self._names, self._stored_signature(signature)
        refs = [self._find(name, known.outputs, known) for name in fetches]
        feeds = [names.feed(name, self._find(name, known.inputs, known)) for name in fed]
        plan = self._planner.plan(
            [feed.ref for feed in feeds],
            [ref if names.has_value(ref) else None for ref in refs],
            [ref.node for ref in refs if not names.has_value(ref)] if refs else known.effects,
            self._constants,
        )
        initializers = self._initializer.plans_for(plan)
        plans = [each for first in (plan, *initializers) for each in first.with_callees()]
        unsupported = sorted({op for each in plans for op in each.unsupported})
        labels = {endpoint.tensor.node: name for name, endpoint in known.inputs.items()}
        unfed = [labels.get(node, node) for each in plans for node in each.unfed]
        engine = OnnxEngine(plan, feeds) if self._on_onnxruntime else None
        return _Call(
            plan,
            initializers,
            list(filter(names.has_value, refs)),
            feeds,
            unsupported,
            unfed,
            engine,
        )

    def _execute(self, call: _Call, fetches: Sequence[str], values: Iterable[Any]) -> list[Any]:
        if call.unsupported:
            raise UnknownOpError(
                f"this needs ops that tfckpt does not run: {', '.join(call.unsupported)}. Feed "
                "their outputs, fetch something before them, or add them with eager.register_op"
            )
        if call.unfed:
            raise InvalidArgumentError(f"this needs a value for {some_of(call.unfed, 40)}")
        inputs = [feed.tensor(value) for feed, value in zip(call.feeds, values, strict=True)]
        if call.initializers:
            self._initialize(call)
        # Only the executor can tell a tape, a trace or a device of each op.
        run = call.engine if call.engine and context.current().idle else call.plan
        results = run(*inputs)
        for name, result in zip(fetches, results, strict=True):
            if result is DEAD:
                raise InvalidArgumentError(f"{name!r} is in a branch that was not taken")
        return results

    def _initialize(self, call: _Call) -> None:
        with self._lock:
            self._initializer.run(call.initializers)
            call.initializers.clear()


def locating(path: str, error: CheckpointError) -> CheckpointError:
    """Begin an error's message with the model's path, unless it names a file already."""
    if error.args and isinstance(error.args[0], str) and not error.args[0].startswith(path):
        error.args = (f"{path}: {error.args[0]}", *error.args[1:])
    return error


class Signature:
    """One of a model's named functions. Call it with its inputs by name.

    Attributes:
        name: Its name in `model.signatures`.
        inputs, outputs: A `TensorSpec` for each, by name.

    Example:
        >>> model = tfckpt.load_model("sample_checkpoints/saved_model")
        >>> serve = model.signatures["serving_default"]
        >>> serve
        <Signature serving_default(ids: int32[?, 4]) -> logits: float32[?, 3]>
        >>> serve(ids=[[1, 2, 3, 4]])["logits"].shape
        (1, 3)
    """

    def __init__(self, model: Model, name: str, stored: SignatureDef) -> None:
        self.name = name
        self.inputs = {key: TensorSpec(e.shape, e.dtype) for key, e in stored.inputs.items()}
        self.outputs = {key: TensorSpec(e.shape, e.dtype) for key, e in stored.outputs.items()}
        self._model, self._stored = model, stored

    @property
    def tensor_names(self) -> dict[str, dict[str, str]]:
        """What `Model.run` calls its "inputs" and its "outputs"."""
        sides = {"inputs": self._stored.inputs, "outputs": self._stored.outputs}
        return {side: {k: str(e.tensor) for k, e in ends.items()} for side, ends in sides.items()}

    def unsupported_ops(self) -> list[str]:
        """Find the ops that a call needs, and that tfckpt lacks. Nothing is run to tell.

        Returns:
            The ops' names, sorted.
        """
        return self._model.unsupported_ops(self.outputs, self.inputs, signature=self.name)

    def problems(self) -> list[str]:
        """Find what else would stop every call, as `Model.problems` does.

        Returns:
            A sentence for each. It is empty if there is none, or if some op is unsupported.
        """
        return self._model.problems(self.outputs, self.inputs, signature=self.name)

    def __call__(self, /, *only: Any, **inputs: Any) -> dict[str, Tensor]:
        """Run the function.

        Args:
            *only: The input, if there is just one.
            **inputs: A tensor, an array or a Python value for each input without a default.

        Returns:
            A tensor for each output, by name.

        Raises:
            InvalidArgumentError: An input is missing, is unknown or does not fit.
            UnknownOpError: It needs ops that tfckpt lacks.
            LimitError: The call passed one of its `Limits`.
        """
        if only:
            if len(only) > 1 or inputs or len(self.inputs) != 1:
                raise InvalidArgumentError(f"{self!r} takes its inputs by name")
            inputs = dict(zip(self.inputs, only, strict=True))
        if inputs.keys() != self.inputs.keys():
            inputs = self._completed(inputs)
        results = self._model.run(self.outputs, inputs, signature=self.name)
        return dict(zip(self.outputs, results, strict=True))

    def _completed(self, inputs: dict[str, Any]) -> dict[str, Any]:
        if unknown := [name for name in inputs if name not in self.inputs]:
            raise InvalidArgumentError(
                f"{self._model.path}: the signature {self.name!r} has no input {some_of(unknown)}. "
                f"It takes {some_of(self.inputs, 40) or 'none'}."
            )
        with self._model._working():
            defaults = {}
            for name, value in self._stored.defaults.items():
                if name in self.inputs and name not in inputs:
                    check_size(value.shape, value.dtype)
                    defaults[name] = wrap(value.read(), value.dtype)
        return defaults | inputs

    def __repr__(self) -> str:
        def listed(specs: Mapping[str, TensorSpec]) -> str:
            return ", ".join(f"{name}: {describe(s.dtype, s.shape)}" for name, s in specs.items())

        return f"<Signature {self.name}({listed(self.inputs)}) -> {listed(self.outputs)}>"


class _Signatures(dict[str, Signature]):
    def __missing__(self, name: str) -> Signature:
        known = f" It has {some_of(self, 20)}." if self else " It has none: run it by tensor names."
        raise MissingTensorError(
            f"the model has no signature {name!r}.{suggest(name, self)}{known}"
        )
