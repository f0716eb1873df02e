"""The files around a TensorFlow checkpoint: its `.meta`, or the rest of its SavedModel."""

import hashlib
import uuid
from contextlib import closing, suppress

from tfckpt.names.graph_building import GraphExcluded
from tfckpt.names.graph_rewriting import with_graph
from tfckpt.reading.training_folder import saved_model_of
from tfckpt.writing.restorability import unrestorable, unrestorable_at
from tfckpt_formats.core.checkpoint import OBJECT_GRAPH_KEY, Checkpoint
from tfckpt_formats.core.extras import not_kept
from tfckpt_formats.discovery.graph_beside import GraphBeside
from tfckpt_formats.discovery.locate import Found
from tfckpt_formats.encoding import wire
from tfckpt_formats.errors import CheckpointError, UnsupportedError, import_extra, some_of
from tfckpt_formats.faults import MalformedError
from tfckpt_formats.limits import MAX_HEADER_BYTES
from tfckpt_formats.registry import BUNDLE, Format
from tfckpt_formats.storage import Location, Staging

_COPY_BYTES = 16 << 20
_BESIDE_THE_GRAPH = ("assets", "assets.extra", "keras_metadata.pb")
_CHECKPOINT_HASH, _VERSION, _UUID = 5, 6, 7  # In fingerprint.pb, after four hashes of the graph.


class ModelFiles:
    """What becomes of the source's graph when a checkpoint is written. Make it before the write."""

    def __init__(self, checkpoint: Checkpoint, target: Location, format: Format) -> None:
        self._checkpoint, self._target, self._format = checkpoint, target, format
        self._new_meta = Found(target, format.name).meta
        self._copied: Location | None = None
        self._lost: list[str] = []
        self._is_settled = False  # The new checkpoint has a `.meta` from one of its sources.
        sources = [extra for extra in checkpoint.extras if isinstance(extra, GraphBeside)]
        for source in sorted(sources, key=lambda each: not _is_same(each.meta, self._new_meta)):
            with suppress(CheckpointError):  # A store may show only the checkpoint itself.
                self._settle(source)

    def _settle(self, source: GraphBeside) -> None:
        if (folder := _saved_model_at(source.prefix)) and not _saved_model_at(self._target):
            others = [name for name in _BESIDE_THE_GRAPH if _has_content(folder.child(name))]
            also = f", and its {some_of(others)}" if others else ""
            self._lost.append(
                f"the graph of the SavedModel {folder}{also}. To edit it as a model, copy its "
                "folder and convert the copy in place"
            )
        if not source.meta.is_file():
            return
        if _is_same(source.meta, self._new_meta):
            self._is_settled = True
        elif not self._format.is_tensorflow or self._is_settled:
            self._lost.append(f"the graph in {source.meta}")
        elif changed := unrestorable(source.tensors, self._checkpoint):
            self._lost.append(
                f"the graph in {source.meta}, which cannot restore the edited {some_of(changed, 3)}"
            )
        elif self._new_meta.is_file() and not self._format.writer().occupied(self._target):
            self._lost.append(f"the graph in {source.meta}, since {self._new_meta} exists")
        else:
            self._copied, self._is_settled = source.meta, True

    def notes(self) -> list[str]:
        notes = not_kept(*self._lost)
        if self._format.is_tensorflow and not self._copied:
            graph = self._new_meta if self._new_meta.is_file() else _saved_model_at(self._target)
            if graph and unrestorable_at(self._target, self._checkpoint):
                notes.append(f"{graph} describes the old variables, and will not load these.")
        return notes

    def require_replaceable(self, staging: Staging) -> None:
        if self._copied:
            staging.require_replaceable([self._new_meta.name])

    def copy(self, sync: bool) -> None:
        if self._copied:
            copy_file(self._copied, self._new_meta, sync=sync)


def _saved_model_at(prefix: Location) -> Location | None:
    return saved_model_of(prefix) if prefix.name == "variables" else None


def _has_content(place: Location) -> bool:
    return place.is_file() or bool(place.names())


def _is_same(first: Location, second: Location) -> bool:
    return str(first.absolute()) == str(second.absolute())


def copy_file(source: Location, target: Location, *, sync: bool) -> None:
    with closing(source.open()) as file, target.staging(sync=sync) as staging:
        staged = staging.create(target.name)
        for offset in range(0, file.size, _COPY_BYTES):
            staged.stream.write(file.read(offset, min(_COPY_BYTES, file.size - offset)))
        staging.publish(staged, target.name)


def with_graph_of_saved_model(checkpoint: Checkpoint, target: Location) -> Checkpoint:
    """A SavedModel numbers the nodes of its object graph, so new values for it get that graph."""
    if OBJECT_GRAPH_KEY in checkpoint.tensors or checkpoint.extra(GraphExcluded):
        return checkpoint
    with suppress(CheckpointError):
        if _saved_model_at(target):
            with closing(Found(target, BUNDLE.name).open_sound()) as old:
                if old.object_graph:
                    return with_graph(checkpoint, old.object_graph.message())
    return checkpoint


def refresh_fingerprint(prefix: Location, sync: bool) -> None:
    """If these are a SavedModel's variables, make its `fingerprint.pb` true to them."""
    folder = _saved_model_at(prefix)
    if folder is None or not (place := folder.child("fingerprint.pb")).is_file():
        return
    try:
        fields = list(wire.fields(place.read_bytes(MAX_HEADER_BYTES)))
    except MalformedError:
        return  # TensorFlow takes it for no fingerprint.
    new_hash = _index_hash(prefix.plus(".index").read_bytes(MAX_HEADER_BYTES))
    if any((number, value) == (_CHECKPOINT_HASH, new_hash) for number, value, _ in fields):
        return
    hashes = {number: value for number, value, _ in fields if number < _CHECKPOINT_HASH}
    version = b"".join(bytes(data) for number, _, data in fields if number == _VERSION)
    with place.staging(sync=sync) as staging:
        file = staging.create(place.name)
        for number, value in (hashes | {_CHECKPOINT_HASH: new_hash}).items():
            file.stream.write(wire.number_field(number, value))
        file.stream.write(wire.bytes_field(_VERSION, version))
        file.stream.write(wire.bytes_field(_UUID, str(uuid.uuid4().int).encode()))
        staging.publish(file, place.name)


def _index_hash(index: bytes) -> int:
    """TensorFlow's, if it is installed. Nothing checks it, so any other tells models apart too."""
    try:
        return int(import_extra("farmhash", "hash", "A fingerprint").Fingerprint64(index))
    except UnsupportedError:
        return int.from_bytes(hashlib.blake2b(index, digest_size=8).digest(), "little")
