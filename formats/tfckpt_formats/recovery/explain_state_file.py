"""Choosing the checkpoint to examine, even if the folder's state file is at fault."""

import re
from contextlib import closing
from typing import NamedTuple

from tfckpt_formats.core.impostors import impostor
from tfckpt_formats.discovery.locate import (
    Found,
    checkpoints_in,
    entered,
    follow_state_path,
    locate,
    saved_as,
)
from tfckpt_formats.discovery.state_file import STATE_FILE, read_state
from tfckpt_formats.discovery.state_notes import notes_on_choice
from tfckpt_formats.errors import CheckpointError, DataLossError, MissingFileError, some_of
from tfckpt_formats.faults import Fault, fault_of
from tfckpt_formats.registry import BUNDLE
from tfckpt_formats.storage import Location
from tfckpt_formats.v2 import prefix_of_member

_ARCHIVE_SUFFIX = re.compile(r"\.(zip|tar|t?[gx]z|t?bz2?)\b", re.IGNORECASE)


class Choice(NamedTuple):
    found: Found | None
    faults: list[Fault]
    notes: list[str]


def choose(path: Location) -> Choice:
    """Like `locate`, but damage on the way is a finding."""
    state = path.child(STATE_FILE) if path.kind() == "folder" else path
    is_state = state.name == STATE_FILE and state.is_file() and not saved_as(state)
    orphan, faults, notes = (
        _state_findings(state) if is_state and not saved_as(path) else Choice(None, [], [])
    )
    try:
        found = orphan or locate(path)
    except (DataLossError, MissingFileError) as error:
        if faults:
            return Choice(next(reversed(checkpoints_in(state.parent)), None), faults, notes)
        if fault := fault_of(error):
            return Choice(None, [fault], notes)
        raise
    if not faults and not orphan:
        notes += notes_on_choice(path, found)
    return Choice(found, faults + _disguised_archive(path), notes)


def _disguised_archive(path: Location) -> list[Fault]:
    """tfckpt looks into it, but under a checkpoint's name TensorFlow fails on it."""
    if _ARCHIVE_SUFFIX.search(path.name) or entered(path) is path:
        return []
    fault = _impostor_at(path)
    return [fault] if fault else []


def _state_findings(location: Location) -> Choice:
    """It makes a choice only if the latest save has lost its index."""
    try:
        state = read_state(location)
    except CheckpointError as error:
        if fault := fault_of(error):
            return Choice(None, [fault], [])
        raise
    folder, orphan, faults, notes = location.parent, None, [], []
    if state.latest and not follow_state_path(folder, state.latest):
        name = re.split(r"[/\\]", state.latest)[-1]
        if name in map(prefix_of_member, folder.names()):
            orphan = Found(folder.child(name), BUNDLE.name)
        else:
            faults.append(_impostor_at(folder.child(name)) or _not_there(location, state.latest))
    older = [path for path in state.paths if path != state.latest]
    if gone := [path for path in older[-100:] if not follow_state_path(folder, path)]:
        notes.append(f"{location} also lists earlier saves that are not there: {some_of(gone)}.")
    return Choice(orphan, faults, notes)


def _not_there(state: Location, latest: str) -> Fault:
    cause = f"the state file names {latest!r} as the latest, which is not there"
    present = some_of(found.location.name for found in reversed(checkpoints_in(state.parent)))
    remedy = "Copy that checkpoint's files too"
    remedy += f", or name one that is there: {present}" if present else ""
    return Fault("state-file", str(state), cause, remedy=remedy)


def _impostor_at(location: Location) -> Fault | None:
    if not location.is_file():
        return None
    with closing(location.open()) as file:
        return impostor(file)
