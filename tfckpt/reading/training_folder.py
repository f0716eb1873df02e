"""Keeping a folder's state file, and the checkpoints that it lists."""

import os
import re
import time
import warnings

from tfckpt_formats.discovery.letter_case import as_stored
from tfckpt_formats.discovery.locate import (
    Found,
    checkpoints_in,
    follow_state_path,
    is_saved_model,
    locate,
)
from tfckpt_formats.discovery.state_file import STATE_FILE, State, encode_state, read_state
from tfckpt_formats.storage import Location


def saved_model_of(prefix: Location) -> Location | None:
    """The SavedModel folder whose variables lie in this prefix's folder."""
    folder = prefix.absolute().parent
    name = os.path.normcase(folder.name) if folder.is_local else folder.name
    return folder.parent if name == "variables" and is_saved_model(folder.parent) else None


def history(folder: Location) -> list[Found]:
    """A training folder's checkpoints, oldest first: those of its state file, or all of its run."""
    latest = locate(folder)
    folder = latest.location.parent
    state = folder.child(STATE_FILE)
    recorded = read_state(state).paths if state.is_file() else []
    found = (follow_state_path(folder, path) for path in recorded)
    listed = list({each.location.path: each for each in found if each}.values())
    if len(listed) > 1:
        return listed
    run = re.sub(r"\d+", "#", latest.stem)
    return [each for each in checkpoints_in(folder) if re.sub(r"\d+", "#", each.stem) == run]


def record_save(saved: Location, update: bool, keep_last: int | None, sync: bool) -> None:
    """Start a state file where there is none. One that exists changes only on request."""
    location, folder = saved.sibling(STATE_FILE), saved.parent
    if saved_model_of(saved) or is_saved_model(folder) or (location.kind() and not update):
        return
    name = saved.name or "./"
    with location.staging(sync=sync) as staging:
        exists = location.kind() is not None
        if exists and not update:
            return
        old = read_state(location) if exists else State("")
        now = time.time()
        stamps = old.timestamps if len(old.timestamps) == len(old.paths) else [now] * len(old.paths)
        saves = {
            _relative(folder, path): stamp for path, stamp in zip(old.paths, stamps, strict=True)
        }
        saves.pop(name, None)
        saves[name] = now
        dropped = list(saves)[:-keep_last] if keep_last else []
        kept = {path: stamp for path, stamp in saves.items() if path not in dropped}
        # CheckpointManager disowns every checkpoint from before the "last preserved" time.
        preserved = old.last_preserved or min(kept.values()) - 1
        state = (
            State(name, list(kept), list(kept.values()), preserved)
            if update
            else State(name, [name])
        )
        file = staging.create(STATE_FILE)
        file.stream.write(encode_state(state))
        staging.publish(file, STATE_FILE)
    for path in dropped:
        if found := _beside(folder, path):
            _delete(found, sync)


def _beside(folder: Location, recorded: str) -> Found | None:
    """The checkpoint that a recorded path means, if it lies in this very folder."""
    found = follow_state_path(folder, recorded)
    inside = found and found.location.path == folder.child(found.location.name).path
    if found and inside and found.kind.is_tensorflow:
        return found._replace(location=as_stored(found.location))
    return None


def _relative(folder: Location, recorded: str) -> str:
    found = _beside(folder, recorded)
    return (found.location.name or "./") if found else recorded


def _delete(found: Found, sync: bool) -> None:
    prefix = found.location
    with prefix.staging(sync=sync) as staging:
        names = [*(file.name for file in found.kind.files_of(prefix)), f"{found.stem}.meta"]
        try:
            staging.require_replaceable(names)
        except OSError as error:  # The save itself has succeeded.
            warnings.warn(f"{prefix}: not deleted: {error.strerror}.", stacklevel=2)
            return
        for name in names:
            staging.remove(name)
