"""Choosing the checkpoint to examine, even if the folder's state file is at fault."""

import re
from contextlib import closing
from typing import NamedTuple

from tfckpt_formats.errors import CheckpointError, DataLossError, MissingFileError, some_of
from tfckpt_formats.faults import Fault, fault_of
from tfckpt_formats.impostors import impostor
from tfckpt_formats.locating import Found, checkpoints_in, follow_state_path, locate, saved_as
from tfckpt_formats.state_file import STATE_FILE, read_state
from tfckpt_formats.storage import Location


class Choice(NamedTuple):
    found: Found | None
    faults: list[Fault]
    notes: list[str]


def choose(path: Location) -> Choice:
    """Like `locate`, but damage on the way is a finding."""
    state = path.child(STATE_FILE) if path.kind() == "folder" else path
    is_state = state.name == STATE_FILE and state.is_file() and not saved_as(state)
    faults, notes = _state_findings(state) if is_state and not saved_as(path) else ([], [])
    try:
        return Choice(locate(path), faults, notes)
    except (DataLossError, MissingFileError) as error:
        if faults:
            return Choice(next(reversed(checkpoints_in(state.parent)), None), faults, notes)
        if fault := fault_of(error):
            return Choice(None, [fault], notes)
        raise


def _state_findings(location: Location) -> tuple[list[Fault], list[str]]:
    try:
        state = read_state(location)
    except CheckpointError as error:
        if fault := fault_of(error):
            return [fault], []
        raise
    folder, faults, notes = location.parent, [], []
    if state.latest and not follow_state_path(folder, state.latest):
        cause = f"the state file names {state.latest!r} as the latest, which is not there"
        present = some_of(found.location.name for found in reversed(checkpoints_in(folder)))
        remedy = "Copy that checkpoint's files too"
        remedy += f", or name one that is there: {present}" if present else ""
        fault = Fault("state-file", str(location), cause, remedy=remedy)
        faults.append(_impostor_at(folder.child(re.split(r"[/\\]", state.latest)[-1])) or fault)
    older = [path for path in state.paths if path != state.latest]
    if gone := [path for path in older[-100:] if not follow_state_path(folder, path)]:
        notes.append(f"{location} also lists earlier saves that are not there: {some_of(gone)}.")
    return faults, notes


def _impostor_at(location: Location) -> Fault | None:
    if not location.is_file():
        return None
    with closing(location.open()) as file:
        return impostor(file)
