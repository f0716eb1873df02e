"""What the graph beside a checkpoint shows of its tables."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING, NamedTuple
from weakref import WeakKeyDictionary

from tfckpt.reading.training_folder import saved_model_of
from tfckpt_formats.core.checkpoint import Checkpoint
from tfckpt_formats.discovery.graph_beside import GraphBeside
from tfckpt_formats.discovery.locate_graph import MODEL_FILES
from tfckpt_formats.errors import CheckpointError
from tfckpt_formats.storage import Location

if TYPE_CHECKING:
    from tfckpt_formats.graphs.lookups import Lookups


class ModelGraph(NamedTuple):
    file: Location
    is_own: bool  # False for one that another step of the same run has left.
    lookups: list[Lookups]  # One for each of its MetaGraphs.
    trouble: str = ""  # Why it could not be read.


_parsed = WeakKeyDictionary[GraphBeside, ModelGraph | None]()


def graphs_of(checkpoint: Checkpoint) -> list[tuple[GraphBeside, ModelGraph]]:
    """The graphs of the checkpoints that this one was made from. Each is parsed once."""
    places = [extra for extra in checkpoint.extras if isinstance(extra, GraphBeside)]
    for place in places:
        if place not in _parsed:
            _parsed[place] = _parse(place)
    return [(place, graph) for place in places if (graph := _parsed[place])]


def _parse(place: GraphBeside) -> ModelGraph | None:
    try:
        found = _find(place)
    except CheckpointError:
        return None  # A store may show only the checkpoint itself.
    if found is None:
        return None
    # Late, since they need protobuf.
    from tfckpt_formats.graphs.lookups import Lookups
    from tfckpt_formats.graphs.metagraph import decode_metagraph
    from tfckpt_formats.graphs.parsing import read_metagraphs

    try:
        models = map(decode_metagraph, read_metagraphs(found[0]))
        return ModelGraph(*found, list(map(Lookups, models)))
    except CheckpointError as error:
        return ModelGraph(*found, [], str(error))


def _find(place: GraphBeside) -> tuple[Location, bool] | None:
    model = saved_model_of(place.prefix) if place.prefix.name == "variables" else None
    for file in (place.meta, *(map(model.child, MODEL_FILES) if model else ())):
        if file.is_file():
            return file, True
    # Training often writes the graph only once, with the first step or as graph.pbtxt.
    folder, run = place.meta.parent, _without_step(place.meta.name)
    names = folder.names()
    others = [name for name in names if _without_step(name) == run]
    others += [name for name in names if name == "graph.pbtxt"]
    return (folder.child(others[0]), False) if others else None


def _without_step(name: str) -> str:
    return re.sub(r"-\d+\.meta$", "-#.meta", name)
