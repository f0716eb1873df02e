"""A TF.js model, of layers or a graph: a JSON file, and shards of bare numbers beside it.

    {"modelTopology": {...},
     "weightsManifest": [{"paths": [SHARD, ...], "weights": [{"name", "shape", "dtype"}, ...]}]}

The weights of a group lie back to back in its shards. A string is a uint32 length and its bytes.
Early converters wrote the manifest's list as a file of its own. There are no checksums.
"""

import codecs
from dataclasses import dataclass, replace
from functools import partial
from math import prod
from typing import Any, NamedTuple

import numpy as np

from tfckpt_formats import dtypes, limits
from tfckpt_formats.core.boxes import Box, Shape
from tfckpt_formats.core.checkpoint import Checkpoint
from tfckpt_formats.core.extras import Extra, NotKept
from tfckpt_formats.core.file_slice import FileSlice
from tfckpt_formats.core.quantization import Quantization
from tfckpt_formats.core.quantized import mark_quantized
from tfckpt_formats.core.read_plan import Array
from tfckpt_formats.core.slices import LostSlice, StoredSlice
from tfckpt_formats.core.threads import parallel_map
from tfckpt_formats.dtypes import DType
from tfckpt_formats.errors import MissingFileError, UnsupportedError, some_of
from tfckpt_formats.faults import MalformedError
from tfckpt_formats.interchange.common.coded_slices import WholeSlice
from tfckpt_formats.interchange.common.contents import Contents, checked_name, counts, json_object
from tfckpt_formats.interchange.common.distinct_names import distinct
from tfckpt_formats.interchange.common.named_files import raw_file_beside
from tfckpt_formats.interchange.common.pages import Pages
from tfckpt_formats.interchange.common.read_file import checkpoint_in, parsing
from tfckpt_formats.interchange.tfjs.shards import Shards
from tfckpt_formats.storage import MOST_HELD_FILES, File, Location

_DTYPES = ("float32", "int32", "bool", "complex64", "string")
_MANIFEST, _TOPOLOGY = "weightsManifest", "modelTopology"
_ABOUT_THE_FILE = (_MANIFEST, _TOPOLOGY, "format", "generatedBy", "convertedBy")


class _Weight(NamedTuple):
    name: str
    dtype: DType  # As it is stored.
    shape: Shape
    quantization: Quantization | None


class _Group(NamedTuple):
    places: list[Location]
    weights: list[_Weight]


@dataclass(frozen=True, eq=False)
class Topology(Extra):
    """The layers or the operations, as the JSON file has them."""

    stored: dict[str, Any]
    optimizer: frozenset[str]  # The weights that the manifest marks as an optimizer's.

    def describe(self) -> str:
        return f"the {'operations' if 'node' in self.stored else 'layers'} of the TF.js model"


def read(location: Location, *, verify: bool = True) -> Checkpoint:
    file = location.open()
    opened: list[File] = []
    try:
        with parsing(file):
            model = _parsed(file)
            groups = _groups(model, location)
            weights = [weight for group in groups for weight in group.weights]
            keys = distinct([weight.name for weight in weights])
            shards = _open_shards(groups, opened, file)
            slices: list[StoredSlice] = []
            for group, joined in zip(groups, shards, strict=True):
                slices += _slices(group.weights, keys[len(slices) :][: len(group.weights)], joined)
            contents = Contents(slices, extras=_extras(model))
            checkpoint = checkpoint_in(location, file, "tfjs", contents)
    except BaseException:
        for shard in opened:
            shard.close()
        raise
    checkpoint.files += opened
    found = zip(keys, (weight.quantization for weight in weights), strict=True)
    return mark_quantized(checkpoint, {key: each for key, each in found if each})


def _parsed(file: File) -> dict[str, Any]:
    limits.require_within(file.size, limits.MAX_HEADER_BYTES, "its size in bytes")
    text = file.read(0, file.size).removeprefix(codecs.BOM_UTF8)
    if text.lstrip().startswith(b"["):
        text = b'{"%s": %s}' % (_MANIFEST.encode(), text)
    model = json_object(text, "it")
    if model.get(_MANIFEST) is None:
        raise UnsupportedError(
            f"{file.path}: this TF.js model lists no weights. If they have a manifest of their "
            "own, such as weights_manifest.json, name that."
        )
    return model


def _groups(model: dict[str, Any], location: Location) -> list[_Group]:
    groups = []
    for group in model[_MANIFEST] if isinstance(model[_MANIFEST], list) else [None]:
        match group:
            case {"paths": list(paths), "weights": list(weights)}:
                places = [raw_file_beside(location, checked_name(path)) for path in paths]
                groups.append(_Group(places, [_weight(entry, location) for entry in weights]))
            case _:
                raise MalformedError(f"its manifest is corrupt: a group is {group!r:.60}")
    return groups


def _weight(entry: object, location: Location) -> _Weight:
    if not isinstance(entry, dict):
        raise MalformedError(f"its manifest is corrupt: a weight is {entry!r:.60}")
    name = checked_name(entry.get("name")) or "unnamed"
    shape = counts(entry.get("shape"), f"the shape of tensor {name!r}")
    dtype, stored = entry.get("dtype"), entry.get("quantization")
    match dtype, stored:
        case _, None if dtype in _DTYPES:
            return _Weight(name, dtypes.as_dtype(dtype), shape, None)
        case "float32", {"dtype": "float16"}:
            return _Weight(name, dtypes.float16, shape, Quantization("cast"))
        case "float32" | "int32", {"dtype": "uint8" | "uint16" as narrow, "scale": s, "min": low}:
            read_scale = partial(np.array, [_real(s, name)])
            real, offset = dtypes.as_dtype(dtype), _real(low, name)
            quantization = Quantization("tensor", real, read_scale=read_scale, offset=offset)
            return _Weight(name, dtypes.as_dtype(narrow), shape, quantization)
    # Its size is unknown, and so are the places of all the weights after it.
    how = "" if stored is None else f", quantized as {stored!r:.80}"
    raise UnsupportedError(
        f"{location}: tensor {name!r}: TF.js has no weights of the dtype {dtype!r:.40}{how}."
    )


def _real(number: object, name: str) -> float:
    if not (isinstance(number, int | float) and abs(number) < 1e300):
        raise MalformedError(f"the quantization of tensor {name!r} is corrupt: {number!r:.40}")
    return float(number)


def _open_shards(groups: list[_Group], opened: list[File], model: File) -> list[Shards]:
    places = [place for group in groups for place in group.places]
    limits.require_within(len(places), limits.MAX_SHARDS, "the number of shards")
    if len({place.path for place in places}) < len(places):
        raise MalformedError("its manifest is corrupt: it lists a shard twice")

    def open_if_there(place: Location) -> File | None:
        try:
            if not place.is_file():
                return None
            opened.append(shard := place.open(hold=len(places) <= MOST_HELD_FILES))
        except MissingFileError:
            return None
        return shard

    files = iter(parallel_map(open_if_there, places, model.concurrency or 1))
    return [
        Shards(model.path, group.places, [next(files) for _ in group.places]) for group in groups
    ]


def _slices(weights: list[_Weight], keys: list[str], shards: Shards) -> list[StoredSlice]:
    pages, edges = Pages(shards), [0]
    for weight in weights:
        count, start = prod(weight.shape), edges[-1]
        size = weight.dtype.size
        edges.append(start + count * size if size else _end_of_strings(pages, start, count))
    fault, sound_bytes = shards.damage(edges[-1]) or (None, 0)
    slices: list[StoredSlice] = []
    for key, (_, dtype, shape, _), start, end in zip(keys, weights, edges, edges[1:], strict=False):
        if fault and end > sound_bytes:
            error = replace(fault, tensors=(key,)).error()
            slices.append(LostSlice(key, dtype, Box.whole(shape), error))
        elif dtype.size:
            slices.append(FileSlice(key, dtype, Box.whole(shape), shards, start))
        else:
            decode = partial(_strings, shards, start, end)
            slices.append(WholeSlice(key, dtype, shape, shards, end - start, decode))
    return slices


def _end_of_strings(pages: Pages, at: int, count: int) -> int:
    """Past the end of the file, if that comes first."""
    for left in range(count, 0, -1):
        if at + 4 * left > pages.file.size:
            return at + 4 * left
        at += 4 + pages.number(at, 4)
    return at


def _strings(shards: Shards, start: int, end: int) -> Array:
    data, at, strings = shards.read(start, end - start), 0, []
    while at < len(data):
        start, at = at + 4, at + 4 + int.from_bytes(data[at : at + 4], "little")
        strings.append(data[start:at])
    return np.array(strings, object)


def _extras(model: dict[str, Any]) -> tuple[Extra, ...]:
    extras: list[Extra] = []
    if isinstance(topology := model.get(_TOPOLOGY), dict):
        entries = (entry for group in model[_MANIFEST] for entry in group["weights"])
        state = frozenset(entry["name"] for entry in entries if entry.get("group") == "optimizer")
        extras.append(Topology(topology, state))
    if others := [key for key, value in model.items() if value and key not in _ABOUT_THE_FILE]:
        extras.append(NotKept(f"its entries {some_of(others)}"))
    return tuple(extras)
