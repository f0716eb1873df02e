"""The `checkpoint` state file of a training folder: text protobuf that names the latest saves."""

import os
from dataclasses import dataclass, field

from tfckpt_formats.core.impostors import impostor
from tfckpt_formats.faults import Fault
from tfckpt_formats.limits import MAX_STATE_FILE_BYTES
from tfckpt_formats.storage import Location, MemoryFile

STATE_FILE = "checkpoint"


@dataclass(frozen=True)
class State:
    latest: str
    paths: list[str] = field(default_factory=list)  # Oldest first, the latest included.
    timestamps: list[float] = field(default_factory=list)  # One per path, or none.
    last_preserved: float = 0.0


def read_state(location: Location) -> State:
    from google.protobuf import text_format

    from tfckpt_formats.encoding.protos import message_class

    content = location.read_bytes(MAX_STATE_FILE_BYTES)
    message = message_class("CheckpointState")()
    try:
        text_format.Merge(content.decode("utf-8-sig"), message)
    except (text_format.ParseError, ValueError) as error:
        cause = f"the state file does not parse as UTF-8 text protobuf ({str(error)[:200]})"
        remedy = "Mend or delete it, or give the checkpoint's own prefix"
        fault = Fault("state-file", str(location), cause, remedy=remedy)
        raise (impostor(MemoryFile(str(location), content)) or fault).error() from None
    paths = [os.fsdecode(path) for path in message.all_model_checkpoint_paths]
    return State(
        os.fsdecode(message.model_checkpoint_path) or (paths[-1] if paths else ""),
        paths,
        list(message.all_model_checkpoint_timestamps),
        message.last_preserved_timestamp,
    )


def encode_state(state: State) -> bytes:
    from google.protobuf import text_format

    from tfckpt_formats.encoding.protos import message_class

    message = message_class("CheckpointState")(
        model_checkpoint_path=os.fsencode(state.latest),
        all_model_checkpoint_paths=map(os.fsencode, state.paths),
        all_model_checkpoint_timestamps=state.timestamps,
        last_preserved_timestamp=state.last_preserved,
    )
    return text_format.MessageToString(message).encode()
