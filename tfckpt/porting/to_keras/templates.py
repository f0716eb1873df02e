"""Reading a template: the groups, layer names and shapes of a `.weights.h5`. No values are read."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass, field
from typing import Any

import h5py

from tfckpt.porting.layers.listing import joined
from tfckpt_formats.core.boxes import Shape
from tfckpt_formats.core.checkpoint import Checkpoint
from tfckpt_formats.errors import InvalidArgumentError, MissingFileError
from tfckpt_formats.faults import MalformedError
from tfckpt_formats.interchange.hdf5.walk import library_errors, opened, walk
from tfckpt_formats.storage import Location

_HOW = 'Make one in Keras 3: build the model, then model.save_weights("template.weights.h5").'


@dataclass(eq=False)
class Group:
    """A layer of the template or, if it has no `vars`, a list of layers."""

    path: str
    name: str = ""
    is_layer: bool = False
    variables: dict[int, Shape] = field(default_factory=dict)
    children: dict[str, Group] = field(default_factory=dict)

    @property
    def own_shapes(self) -> list[Shape]:
        return [self.variables[number] for number in sorted(self.variables)]

    @property
    def class_and_number(self) -> tuple[str, int]:
        """What its name in a list says: `dense_2` is the third Dense."""
        name = self.path.rpartition("/")[2]
        numbered = re.fullmatch(r"(.*)_(\d{1,9})", name)
        return (numbered[1], int(numbered[2])) if numbered else (name, 0)

    def walk(self) -> Iterator[Group]:
        yield self
        for child in self.children.values():
            yield from child.walk()

    def all_shapes(self) -> list[Shape]:
        return sorted(shape for group in self.walk() for shape in group.variables.values())


def read_template(location: Location) -> Group:
    if not location.is_file():
        raise MissingFileError(f"{location}: there is no such template. {_HOW}")
    root = Group("")
    try:
        with closing(location.open()) as file, library_errors(), opened(file) as stored:
            for path, _ in walk(stored, file):
                _record(root, path.split("/"), stored[path])
    except MalformedError:
        raise InvalidArgumentError(f"{location}: this is no sound .weights.h5. {_HOW}") from None
    root.children.pop("optimizer", None)
    if not root.all_shapes():
        raise InvalidArgumentError(f"{location}: it has no weights of a Keras 3 model. {_HOW}")
    return root


def _record(root: Group, parts: list[str], item: Any) -> None:
    if isinstance(item, h5py.Group) and parts[-1] == "vars":
        group, name = _group_at(root, parts[:-1]), item.attrs.get("name")
        group.is_layer, group.name = True, name if isinstance(name, str) else ""
    elif isinstance(item, h5py.Dataset) and parts[-2:-1] == ["vars"] and parts[-1].isdecimal():
        _group_at(root, parts[:-2]).variables[int(parts[-1])] = item.shape or ()


def _group_at(group: Group, parts: list[str]) -> Group:
    for part in parts:
        group = group.children.setdefault(part, Group(f"{group.path}/{part}".lstrip("/")))
    return group


def given_names(checkpoint: Checkpoint, location: Location | None) -> dict[str, str]:
    """By folder, the names that the layers of a `.weights.h5` had, with those around them."""

    def named(group: Group, outer: str) -> Iterator[tuple[str, str]]:
        own = group.path.rpartition("/")[2]
        # An attribute says more than a name that Keras made up.
        is_listed = group.path.rpartition("/")[0].endswith("layers") or own == "layer"
        path = joined(outer, group.name or own if is_listed else own) if group.is_layer else outer
        yield group.path, path
        for child in group.children.values():
            yield from named(
                child, path if group.is_layer or own == "layers" else joined(path, own)
            )

    if location is None or not is_keras_weights(checkpoint, location):
        return {}
    return dict(named(read_template(location), ""))


def is_keras_weights(checkpoint: Checkpoint, location: Location) -> bool:
    """Whether it is an HDF5 file in which Keras 3 numbers each layer's variables."""
    is_hdf5 = location.name.lower().endswith(".h5")
    return is_hdf5 and any(key.rpartition("/")[0].endswith("vars") for key in checkpoint.tensors)
