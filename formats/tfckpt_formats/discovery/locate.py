"""From whatever path a person has to the one checkpoint that it means."""

import re
from collections.abc import Iterable, Sequence
from contextlib import closing, suppress
from fnmatch import fnmatchcase
from functools import partial
from typing import NamedTuple

from tfckpt_formats import registry
from tfckpt_formats.core.checkpoint import Checkpoint
from tfckpt_formats.core.foreign import foreign_format
from tfckpt_formats.core.threads import parallel_map
from tfckpt_formats.discovery.graph_beside import GraphBeside
from tfckpt_formats.discovery.letter_case import as_stored
from tfckpt_formats.discovery.state_file import STATE_FILE, read_state
from tfckpt_formats.errors import (
    DataLossError,
    InvalidArgumentError,
    MissingFileError,
    StorageError,
    some_of,
    suggest,
)
from tfckpt_formats.faults import Fault, fault_of
from tfckpt_formats.sniff import (
    TFJS_MODEL,
    TFJS_SHARD,
    format_of,
    is_accessory,
    is_bundle_index,
    sniff,
)
from tfckpt_formats.storage import Location, is_url
from tfckpt_formats.v1 import SHARD_NAME, shard_name, shard_pattern
from tfckpt_formats.v2 import INDEX_SUFFIX, prefix_of_member

SAVED_MODEL_FILES = ("saved_model.pb", "saved_model.pbtxt", "saved_model.cpb")
_BESIDE_SAVED_MODEL = ("keras_metadata.pb", "fingerprint.pb")
_STEP = re.compile(r"((?:.*\D)?)(\d+)(\D*)", re.DOTALL)
_FOLDER_DEPTH = 4  # Of folders that hold only folders, as in export/serving/1646034756.
_REMOTE_SNIFFERS = 16
_TRIES = 3
_MOST_SNIFFED_FOR_HINT = 32
# Of a folder's checkpoints only the first kind counts. The last may well be data, not weights.
_PREFERENCE = {"v1": 0, "v2": 0, "safetensors": 1, "npz": 4, "npy": 5}
_USUAL_PREFERENCE = 2
_CONVERTED_PREFERENCE = 3  # What it was converted from is the better source.


class Found(NamedTuple):
    location: Location  # A V2 prefix, a V1 file or pattern, or a file of another format.
    format: str

    @property
    def kind(self) -> registry.Format:
        return registry.FORMATS[self.format]

    @property
    def stem(self) -> str:
        """The name that was saved to: without the numbering of V1 shards."""
        shards = SHARD_NAME.fullmatch(self.location.name) if self.kind.is_slice_table else None
        return shards["stem"] if shards else self.location.name

    @property
    def step(self) -> int | None:
        """The last number in its name."""
        numbered = _STEP.fullmatch(self.stem)
        return int(numbered[2]) if numbered and self.kind.is_tensorflow else None

    @property
    def meta(self) -> Location:
        """Where a TF1 `Saver` puts its graph."""
        return self.location.sibling(f"{self.stem}.meta")

    def open(self, *, verify: bool = True) -> Checkpoint:
        """The checkpoint, damaged or not: see its `faults`."""
        checkpoint = self._read(verify)
        if self.kind.is_tensorflow:
            checkpoint.extras += (GraphBeside(self.location, self.meta, checkpoint.tensors),)
        return checkpoint

    def _read(self, verify: bool, tries: int = _TRIES) -> Checkpoint:
        """If a writer replaces it meanwhile, read the new one."""
        try:
            return self.kind.reader().read(self.location, verify=verify)
        except MissingFileError as error:
            lacks_its_index = self.kind.is_bundle and not self.location.is_file()
            if lacks_its_index or not self.location.is_local:
                raise
            cause = "it is gone: it was removed, or replaced by other files"
            raise Fault(
                "missing", str(self.location), cause, (), "Open it again"
            ).error() from error
        except DataLossError as error:
            fault = fault_of(error)
            if tries > 1 and self.location.is_local and fault and fault.kind == "changed":
                return self._read(verify, tries - 1)
            raise

    def open_sound(self, *, verify: bool = True) -> Checkpoint:
        """The checkpoint, unless damage would leave tensors out of its listing."""
        checkpoint = self.open(verify=verify)
        if checkpoint.faults:
            checkpoint.close()
            raise checkpoint.faults[0].error()
        return checkpoint


def locate(path: Location) -> Found:
    """The checkpoint that a path means. Literal meanings come before patterns."""
    if path.is_local and not path.path:
        raise InvalidArgumentError("the path is empty. For the current folder, give '.'")
    path = as_stored(path)
    names_folder = path.path.endswith("/") and not path.path.endswith("./")
    if not names_folder and _has_index(path):
        return Found(path, "v2")
    kind = path.kind()
    if kind == "file":
        try:
            return _from_file(path)
        except MissingFileError:
            if path.is_file():  # Otherwise a writer has just put shards in its place.
                raise
    # A store that refuses listings does not tell a folder from nothing.
    found = _latest_in(path) if kind == "folder" or not path.is_local else None
    found = found or (None if names_folder else _from_absent(path))
    if found is None and not path.is_local:  # A web server seldom lists its folders.
        found = _candidate(path, TFJS_MODEL)
    if found is None:
        raise _nothing_at(path, is_folder=kind == "folder")
    return found


def locate_slice_tables(path: Location) -> Found:
    """As `locate`, but one V1 shard means itself and not its set, as for TensorFlow."""
    return Found(path, "v1") if path.is_file() and "-of-" in path.name else locate(path)


def entered(path: Location) -> Location:
    """The root folder of a zip or tar archive, or else the path itself."""
    if not path.is_file() or _candidate(path.parent, path.name):
        return path
    with closing(path.open()) as file:
        if is_accessory(file, path.name):  # A torch shard is a zip too.
            return path
    from tfckpt_formats.storage.archives import root_of

    return root_of(path) or path


def _has_index(prefix: Location) -> bool:
    """A server may answer anything for a name that it lacks. That must not hide a good file."""
    index = prefix.plus(INDEX_SUFFIX)
    if prefix.is_local:
        return index.is_file()
    try:
        if not index.is_file():
            return False
        with closing(index.open()) as file:
            return is_bundle_index(file) or not prefix.is_file()
    except StorageError:
        if prefix.is_file():
            return False
        raise


def _require_access(*paths: Location) -> None:
    """Raise if a store has hidden one of these paths by denying access to it."""
    for path in paths:
        with suppress(MissingFileError):
            if not path.is_local:
                path.open().close()


def is_saved_model(folder: Location) -> bool:
    return any(folder.child(name).is_file() for name in SAVED_MODEL_FILES)


def saved_as(prefix: Location) -> Found | None:
    """The checkpoint that TensorFlow saved under exactly this prefix or pattern."""
    if _has_index(prefix):
        return Found(prefix, "v2")
    if prefix.is_file() and (found := _candidate(prefix.parent, prefix.name)):
        return found
    if shards := SHARD_NAME.fullmatch(prefix.name):
        first = prefix.sibling(shard_name(shards["stem"], 0, int(shards["count"])))
        if first.is_file():
            return Found(prefix, "v1")
    names = [name for name in prefix.parent.names() if name.startswith(prefix.name)]
    sharded = _candidates(prefix.parent, filter(SHARD_NAME.fullmatch, names))
    return _choose(
        prefix, [found for found in sharded if prefix.name in (found.stem, found.location.name)]
    )


def checkpoints_in(folder: Location) -> list[Found]:
    """Every checkpoint in a folder, by name and step. Other formats count if TensorFlow's lack."""
    for _ in range(_TRIES):  # A writer may remove the listed files before they are looked at.
        names = folder.names()
        found = _candidates(folder, names)
        if found or not folder.is_local or folder.names() == names:
            break
    best = min(map(_preference, found), default=0)
    return [each for each in found if _preference(each) == best]


def later_steps(found: Found) -> list[Found]:
    """The checkpoints of the same run, in its folder, that have a higher step."""
    folder, start = found.location.parent, _series(found).partition("#")[0]
    near = _candidates(folder, (name for name in folder.names() if name.startswith(start)))
    run = [each for each in near if _series(each) == _series(found)]
    return [each for each in run if (each.step or 0) > (found.step or 0)]


def _preference(found: Found) -> int:
    if found.kind.is_converted:
        return _CONVERTED_PREFERENCE
    is_safetensors = found.location.name.lower().endswith(".safetensors.index.json")
    return _PREFERENCE.get("safetensors" if is_safetensors else found.format, _USUAL_PREFERENCE)


def latest_in(folder: Location, state_name: str = STATE_FILE) -> Found | None:
    found = _latest_in(folder, state_name)
    if found is None and not folder.names():
        _require_access(folder.child(state_name))
    return found


def _latest_in(folder: Location, state_name: str = STATE_FILE, depth: int = 0) -> Found | None:
    variables = folder.child("variables/variables")
    if is_saved_model(folder):
        return saved_as(variables) or _from_orphans(variables)
    state = folder.child(state_name)
    if state.is_file() and not _candidate(folder, state_name):
        return _from_state(state)
    present = checkpoints_in(folder)
    if present and _preference(present[0]) <= _USUAL_PREFERENCE:  # Else a folder may do better.
        return _choose(folder, present)
    below = [folder.child(name) for name in folder.names() if not name.startswith((".", "__"))]
    below = [child for child in below if depth < _FOLDER_DEPTH and child.kind() == "folder"]
    if below and all(child.name.isdecimal() for child in below):  # Versions of an export.
        below = [max(below, key=lambda child: int(child.name))]
    inner = [found for child in below if (found := _latest_in(child, depth=depth + 1))]
    best = min((max(_preference(each), _USUAL_PREFERENCE) for each in inner + present), default=0)
    inner = [each for each in inner if _preference(each) <= best]
    if len(inner) > 1:
        raise _ambiguity(folder, inner)
    return inner[0] if inner else _choose(folder, present)


def follow_state_path(folder: Location, recorded: str) -> Found | None:
    """Where a path in a state file leads. Places in the folder come first, so a copy wins."""
    parts = re.split(r"[/\\]", recorded)
    tails = [parts[first:] for first in reversed(range(max(0, len(parts) - 8), len(parts)))]
    inside = ["/".join(tail) for tail in tails if ".." not in tail and all(tail[:-1])]
    places = [folder.child(tail) for tail in inside if ":" not in tail.rpartition("/")[0]]
    # On Windows, opening \\host\share would reach out to that host.
    if folder.is_local and not is_url(recorded) and not re.match(r"[/\\]{2}", recorded):
        places.append(folder.child(recorded))
    return next(filter(None, map(saved_as, places)), None)


def _from_state(state: Location) -> Found | None:
    folder, recorded = state.parent, read_state(state).latest
    if recorded and (found := follow_state_path(folder, recorded)):
        return found
    present = checkpoints_in(folder)
    latest = re.split(r"[/\\]", recorded or "")[-1]
    is_broken = any(latest in (name, prefix_of_member(name)) for name in folder.names())
    if not recorded or (len(present) == 1 and not is_broken):  # It was renamed for sharing.
        return _choose(folder, present)
    names = some_of(each.location.name for each in reversed(present))
    way_out = f"Name one of those that are: {names}." if present else "Copy its files too."
    lack = "is not whole; `tfckpt verify` tells why" if is_broken else "is not there"
    raise MissingFileError(f"{state}: it names {recorded!r}, which {lack}. {way_out}")


def _from_file(file: Location) -> Found:
    name, found = file.name, None
    if (bundle := prefix_of_member(name)) is not None:
        return Found(file.sibling(bundle), "v2")
    if name.endswith(".meta"):
        prefix = file.sibling(name.removesuffix(".meta"))
        found = saved_as(prefix) or _from_absent(prefix)
    elif name in SAVED_MODEL_FILES + _BESIDE_SAVED_MODEL:
        found = latest_in(file.parent)
    elif found := _tfjs_model_of(file) or _candidate(file.parent, name):
        return found
    elif name == STATE_FILE or _is_state_file(file):
        found = _from_state(file)
    elif (root := entered(file)) is not file:
        return _from_archive(file, root)
    else:
        return Found(file, format_of(file))
    if found is None:
        raise MissingFileError(
            f"{file}: it holds no variables itself, and no checkpoint lies beside it. "
            "Copy the .index and .data files too."
        )
    return found


def _tfjs_model_of(shard: Location) -> Found | None:
    """A shard is bare numbers. The JSON beside it says what they are."""
    if not TFJS_SHARD.fullmatch(shard.name) or _candidate(shard.parent, shard.name):
        return None
    names = [name for name in shard.parent.names() if name.lower().endswith(".json")]
    models = [each for each in _candidates(shard.parent, names) if each.format == "tfjs"]
    return _choose(shard, models)


def _from_archive(file: Location, root: Location) -> Found:
    if found := latest_in(root):
        return found
    cause = f"it is an archive with no checkpoint in it, only {some_of(root.names(), 4)}"
    remedy = "If it holds another archive or one file, unpack it first"
    raise Fault("archive", str(file), cause, remedy=remedy).error()


def _is_state_file(location: Location) -> bool:
    file = location.open()
    try:
        return b"model_checkpoint_path" in file.read(0, min(file.size, 64))
    finally:
        file.close()


def _from_absent(path: Location) -> Found | None:
    """A path that is no file: shards, a prefix without its step, or a pattern."""
    if found := saved_as(path) or _from_orphans(path):
        return found
    if path.plus(".index.json").is_file():
        return Found(path.plus(".index.json"), "index")
    folder, names = path.parent, path.parent.names()
    if (bundle := prefix_of_member(path.name)) is not None:
        return saved_as(path.sibling(bundle))
    started = _candidates(folder, (name for name in names if name.startswith(path.name)))
    steps = [f for f in started if re.fullmatch(r"[-_.]\d+", f.stem.removeprefix(path.name))]
    if len(steps) > 1 and folder.child(STATE_FILE).is_file():
        latest = follow_state_path(folder, read_state(folder.child(STATE_FILE)).latest)
        steps = [found for found in steps if latest and found.stem == latest.stem] or steps
    if steps:
        return _choose(path, steps)
    patterns = (path.name, path.name + INDEX_SUFFIX)
    matched = (name for name in names if any(fnmatchcase(name, each) for each in patterns))
    matches = _candidates(folder, set(map(_index_for_member, matched)))
    if len(matches) > 1 and all(found.format == "v1" for found in matches):
        return Found(path, "v1")  # Like TensorFlow, unite them.
    return _choose(path, matches)


def _index_for_member(name: str) -> str:
    bundle = prefix_of_member(name)
    return name if bundle is None else bundle + INDEX_SUFFIX


def _from_orphans(prefix: Location) -> Found | None:
    """A bundle that lost its index. Opening it says so."""
    present = prefix.name in map(prefix_of_member, prefix.parent.names())
    return Found(prefix, "v2") if present else None


def _candidate(folder: Location, name: str) -> Found | None:
    """The checkpoint that a folder's entry is, or is the index or a V1 shard of."""
    location = folder.child(name)
    if name.startswith(("._", ".tfckpt-")) or name.endswith(".meta") or not location.is_file():
        return None
    if (bundle := prefix_of_member(name)) is not None:
        return Found(folder.child(bundle), "v2") if name.endswith(INDEX_SUFFIX) else None
    if shards := SHARD_NAME.fullmatch(name):
        return Found(folder.child(shard_pattern(shards["stem"], int(shards["count"]))), "v1")
    try:
        with closing(location.open()) as file:
            format = sniff(file, name)
    except MissingFileError:  # A writer has just removed it.
        return None
    return Found(location, format) if format else None


def _candidates(folder: Location, names: Iterable[str]) -> list[Found]:
    names = [name for name in names if ".tfevents." not in name]
    threads = 1 if folder.is_local else _REMOTE_SNIFFERS
    candidates = parallel_map(partial(_candidate, folder), names, threads)
    found = {each.location.name: each for each in candidates if each}
    shown = [each for each in found.values() if _name_as_one_file(each) not in found]
    return sorted(shown, key=lambda f: (_series(f), f.step or 0, f.location.name))


def _name_as_one_file(found: Found) -> str | None:
    """For shards, the name of the one file that hides them, as it does from other loaders.

    A writer that changes from one form to the other has both there for a moment.
    """
    name = found.location.name
    single = name.removesuffix(".index.json") if found.format == "index" else found.stem
    return None if single == name else single


def _series(found: Found) -> str:
    return _STEP.sub(r"\1#\3", found.stem) if found.step is not None else found.stem


def _choose(path: Location, candidates: Sequence[Found]) -> Found | None:
    """The only candidate, or the highest step of one run."""
    if len(candidates) < 2:
        return candidates[0] if candidates else None
    steps = {found.step for found in candidates} - {None}
    one_run = len(set(map(_series, candidates))) == 1 and len(steps) == len(candidates)
    if not one_run or not re.search(r"[-_.]#", _series(candidates[0])):
        raise _ambiguity(path, candidates)
    return candidates[-1]


def _ambiguity(path: Location, candidates: Sequence[Found]) -> InvalidArgumentError:
    names = some_of((str(found.location) for found in candidates), 20)
    return InvalidArgumentError(f"{path}: this is ambiguous. Name one of the checkpoints {names}.")


def _nothing_at(path: Location, is_folder: bool) -> MissingFileError:
    if is_folder and is_saved_model(path):
        return MissingFileError(f"{path}: this SavedModel has no variables/variables.index.")
    if is_folder:
        orphans = some_of(filter(prefix_of_member, path.names()), 2)
        cause = f" The .index file of {orphans} is missing; copy it too." if orphans else ""
        cause = cause or _foreign_in(path) or _arrays_in(path)
        return MissingFileError(f"{path}: there is no checkpoint in this folder.{cause}")
    with suppress(PermissionError):  # A page in the place of this very file says the most.
        _require_access(path)
    _require_access(path.plus(INDEX_SUFFIX), path)
    nearby = {prefix_of_member(name) or name for name in path.parent.names()}
    hint = suggest(path.name, sorted(nearby))
    return MissingFileError(f"{path}: there is no such checkpoint, file or folder.{hint}")


def _arrays_in(folder: Location) -> str:
    arrays = some_of((name for name in folder.names() if name.lower().endswith(".npy")), 3)
    return f" To open a single array, name its file: {arrays}." if arrays else ""


def _foreign_in(folder: Location) -> str:
    """A sentence on the first file there that is in a format which tfckpt does not read."""
    for child in map(folder.child, folder.names()[:_MOST_SNIFFED_FOR_HINT]):
        if child.is_file():
            with closing(child.open()) as file:
                if what := foreign_format(file, child.name):
                    return f" {child.name!r} is {what}, and tfckpt does not read those."
    return ""
