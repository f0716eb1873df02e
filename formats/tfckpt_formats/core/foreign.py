"""Files that may well be sound, in formats that tfckpt does not read. They are named as such."""

import re
from typing import NamedTuple

from tfckpt_formats.errors import UnsupportedError
from tfckpt_formats.storage import File

_RESAVE = "Load it with {}, and save the arrays as .safetensors or .npz"
_NO_WEIGHTS = "Give a checkpoint's prefix, one of its files, or its folder"
_HEAD_BYTES = 4096


class _Kind(NamedTuple):
    what: str
    way_out: str
    head: bytes = b""  # A pattern for how it starts.
    tail: bytes = b""  # Its last byte.
    name: str = ""  # A pattern for its name, in lower case.


_KINDS = (
    _Kind("a GGUF file", _RESAVE.format("the gguf package"), rb"GGUF"),
    _Kind("a GGML file", _RESAVE.format("the program that wrote it"), rb"lmgg|fmgg|tjgg"),
    _Kind(
        "an ONNX Runtime model (.ort)", "Give the .onnx file that it was made from", rb"....ORTM"
    ),
    _Kind(
        "a deeplearn.js checkpoint",
        "Each file that it lists is bare float32: read those with numpy.fromfile",
        rb'\s*\{\s*"[^"]*"\s*:\s*\{[^}]*"filename"',
        name=r"manifest\.json$",
    ),
    _Kind(
        "a Flax checkpoint (MessagePack)",
        _RESAVE.format("flax.serialization"),
        rb"([\x81-\x8f]|\xde..)[\xa1-\xbf][ -~]",
    ),
    _Kind(
        "a part of an Orbax checkpoint",
        _RESAVE.format("orbax.checkpoint"),
        name=r"(_checkpoint_metadata|_metadata|_sharding|manifest\.ocdbt)$",
    ),
    _Kind(
        "a Python pickle, which could run code",
        "If you trust it, unpickle it, and save the arrays as .safetensors or .npz",
        rb"\x80[\x02-\x05]",
        b".",
    ),
    _Kind("an MXNet parameter file", _RESAVE.format("MXNet"), rb"\x12\x01\0{14}"),
    _Kind("a Caffe model", _RESAVE.format("Caffe"), name=r".*\.caffemodel$"),
    _Kind("a Core ML model", _RESAVE.format("coremltools"), name=r".*\.mlmodel$"),
    _Kind("a MATLAB file", _RESAVE.format("scipy.io.loadmat"), rb"MATLAB 5"),
    _Kind("a TensorBoard log", _NO_WEIGHTS, name=r".*\.tfevents\."),
    _Kind("a file of TFRecords", _NO_WEIGHTS, name=r".*\.tfrecords?\b"),
)


def foreign_format(file: File, name: str) -> str | None:
    """What a file is, such as "a GGUF file", if its bytes or its name tell."""
    kind = _kind_of(file, name)
    return kind and kind.what


def require_not_foreign(file: File, name: str) -> None:
    if kind := _kind_of(file, name):
        raise UnsupportedError(
            f"{file.path}: this is {kind.what}, and tfckpt does not read those. {kind.way_out}."
        )


def _kind_of(file: File, name: str) -> _Kind | None:
    head = bytes(file.read(0, min(file.size, _HEAD_BYTES)))
    for kind in _KINDS:
        if (
            re.match(kind.head, head, re.DOTALL)
            and re.match(kind.name, name.lower())
            and (not kind.tail or file.read(file.size - 1, 1) == kind.tail)
        ):
            return kind
    return None
