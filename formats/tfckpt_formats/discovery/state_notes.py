"""What to tell of a folder's state file that was passed over, or would mislead TensorFlow."""

import os
from codecs import BOM_UTF8

from tfckpt_formats.discovery.locate import Found, follow_state_path, later_steps
from tfckpt_formats.discovery.state_file import STATE_FILE, read_state
from tfckpt_formats.errors import CheckpointError
from tfckpt_formats.limits import MAX_STATE_FILE_BYTES
from tfckpt_formats.storage import Location


def notes_on_choice(path: Location, chosen: Found) -> list[str]:
    """For a path that left the choice of the step to the state file: its folder, or that file."""
    if not _state_had_a_say(path, chosen):
        return []
    state = chosen.location.sibling(STATE_FILE)
    if trouble := _trouble(state, chosen):
        return [f"{state} {trouble}. {_mend(chosen)}"]
    return notes_on_later_steps(path, chosen)


def notes_on_later_steps(path: Location, chosen: Found) -> list[str]:
    """For a state file that chose a step, and is behind the folder's last one."""
    if not (_state_had_a_say(path, chosen) and (later := later_steps(chosen))):
        return []
    state, last = chosen.location.sibling(STATE_FILE), later[-1]
    return [
        f"{state} names {chosen.stem} as the latest, though {last.stem} is there too. {_mend(last)}"
    ]


def _state_had_a_say(path: Location, chosen: Found) -> bool:
    names_the_choice = path.name.startswith(chosen.stem) and path.kind() != "folder"
    if not chosen.kind.is_tensorflow or names_the_choice:
        return False
    return chosen.location.sibling(STATE_FILE).is_file()


def notes_on_write(written: Found) -> list[str]:
    """For a checkpoint that was written beside a state file, which was left as it was."""
    state = written.location.sibling(STATE_FILE)
    if written.kind.is_tensorflow and state.is_file() and (trouble := _trouble(state, written)):
        return [f"{state} {trouble}. {_mend(written)}"]
    return []


def _trouble(state: Location, wanted: Found) -> str | None:
    """Why TensorFlow, given the folder, would not open the wanted checkpoint."""
    try:
        recorded = read_state(state).latest
    except CheckpointError:
        return "does not parse, so TensorFlow finds no checkpoint in this folder"
    if state.read_bytes(MAX_STATE_FILE_BYTES).startswith(BOM_UTF8):
        return "starts with a byte order mark, which TensorFlow cannot parse; save it without"
    if not recorded:
        return "names no checkpoint, so TensorFlow finds none in this folder"
    followed = follow_state_path(state.parent, recorded)
    if followed is None:
        return f"names {recorded!r}, which is not there, so TensorFlow finds no checkpoint here"
    if followed.stem != wanted.stem:
        return f"still names {recorded!r} as the latest, so the folder opens as that"
    if not _leads_to(state.parent, recorded, wanted.location):
        return f"names {recorded!r}, which TensorFlow would look for in place of this checkpoint"
    return None


def _leads_to(folder: Location, recorded: str, location: Location) -> bool:
    """As TensorFlow reads it: a relative path starts at the folder, and any other is literal."""
    if not folder.is_local:
        return recorded in (location.name or "./", f"./{location.name}", str(location))
    literal = os.path.join(str(folder), recorded)
    # Only names are compared, since asking after a stranger's path could reach another host.
    folders = {os.path.abspath(str(folder)), os.path.realpath(str(folder))}
    parent, name = os.path.split(literal)
    return name == location.name and os.path.abspath(parent) in folders


def _mend(wanted: Found) -> str:
    line = f'model_checkpoint_path: "{wanted.location.name or "./"}"'
    return f"To make the folder open as {wanted.stem or 'this'}, make its first line: {line}"
