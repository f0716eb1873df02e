"""The value of an `--input NAME=VALUE`: a .npy file, a tensor of a checkpoint, or JSON."""

import io
import json
import re
from typing import Any

import numpy as np

import tfckpt
from tfckpt_formats.storage import Location, StorageOptions, location_of

_MOST_NPY_BYTES = 1 << 36
_KEYED = re.compile(r"([^\[\"].*)\[(.+)\]")


def read_input(name: str, text: str, storage_options: StorageOptions, flag: str = "--input") -> Any:
    location = location_of(text, storage_options)
    if text.lower().endswith(".npy"):
        return _read_npy(location)
    if text.lower() in ("true", "false"):
        return text.lower() == "true"
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        if text.lstrip().startswith(("[", '"')) and not location.is_file():
            raise tfckpt.InvalidArgumentError(f"{flag} {name}: this is not JSON: {error}") from None

    keyed = None if location.is_file() else _KEYED.fullmatch(text)
    path, key = keyed.groups() if keyed else (text, name.removesuffix(":0"))
    try:
        with tfckpt.load_checkpoint(path, storage_options=storage_options) as reader:
            return reader.get_tensor(next(iter(reader)) if len(reader) == 1 and not keyed else key)
    except tfckpt.MissingTensorError as error:
        raise type(error)(f"{flag} {name}: {error} Choose one with '{name}={path}[KEY]'.") from None
    except FileNotFoundError as error:
        hint = f"{flag} {name}: {error} To give text, quote it as JSON: '{name}=[\"some text\"]'."
        raise type(error)(hint) from None


def _read_npy(location: Location) -> Any:
    if not location.is_file():
        raise tfckpt.NotFoundError(f"{location}: there is no such file")
    try:
        return np.lib.format.read_array(io.BytesIO(location.read_bytes(_MOST_NPY_BYTES)))
    except (ValueError, EOFError) as error:
        raise tfckpt.DataLossError(
            f"{location}: this is not a .npy file of plain values: {error}. "
            "Save strings with a dtype of S or U, since objects are never unpickled."
        ) from None
