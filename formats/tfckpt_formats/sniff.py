"""Telling a file's format by its content, since suffixes such as `.ckpt` mean several."""

import re

from tfckpt_formats.core.foreign import require_not_foreign
from tfckpt_formats.core.impostors import impostor, is_blank
from tfckpt_formats.errors import UnsupportedError
from tfckpt_formats.limits import MAX_HEADER_BYTES
from tfckpt_formats.storage import File, Location
from tfckpt_formats.table.table import is_table

HDF5_MAGIC = b"\x89HDF\r\n\x1a\n"
_ZIP_MAGICS = (b"PK\x03\x04", b"PK\x05\x06")  # The second starts an archive with no members.
_OLD_TORCH_MAGIC = b"\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19"  # A pickled number.
_HEAD_BYTES = 2048 + len(HDF5_MAGIC)
# An empty key, then a bundle's header: its shard count, and its byte order or version.
_BUNDLE_HEADER = re.compile(rb"\0\0[\x01-\x7f]\x08[\x80-\xff]{0,2}[\x01-\x7f][\x10\x1a]")
# An empty key, then the field that lists a V1 file's tensors.
_V1_LISTING = re.compile(rb"\0\0[\x80-\xff]{0,4}[\x01-\x7f]\x0a")
# The version of the format, and then the producer's name or one of the next fields.
_ONNX_START = re.compile(rb"\x08[\x01-\x20](\x12[\0-\x40][ -~]|[\x1a\x22\x28\x32\x3a])")
_TFJS_KEYS = re.compile(rb'"(modelTopology|weightsManifest|(graph|layers)-model)"')
_TFJS_MANIFEST = re.compile(rb'(\xef\xbb\xbf)?\s*\[\s*\{\s*"(paths"|weights"\s*:\s*\[\s*\{)')
TFJS_MODEL = "model.json"
TFJS_SHARD = re.compile(r"(.*-)?shard\d+(of\d+)?(\.bin)?", re.DOTALL)

# Where the content is too damaged to tell, the suffix's reader says best what is wrong.
_BY_SUFFIX = {
    ".safetensors": "safetensors",
    ".npz": "npz",
    ".h5": "hdf5",
    ".hdf5": "hdf5",
    ".keras": "keras",
    ".pt": "torch",
    ".pth": "torch",
    ".tflite": "tflite",
    ".onnx": "onnx",
    ".npy": "npy",
}
# What lies in a model's folder without being the model: shards, a trainer's own state, and data.
_ACCESSORY = re.compile(
    r".*-\d{5,}-of-\d{5,}\.(safetensors|bin|pth?|h5)|.*_\d{5}\.weights\.h5"
    r"|training_args\.bin|(optimizer|scheduler|scaler)\.pt|rng_state(_\d+)?\.pth"
    r"|.*\.(?i:npy)|tensorflowjs_model\.pb",
    re.DOTALL,
)


def sniff(file: File, name: str) -> str | None:
    """The format of a folder's entry, if it is a checkpoint in its own right."""
    return None if _ACCESSORY.fullmatch(name) else _by_content(file, name.lower())


def is_bundle_index(file: File) -> bool:
    """Whatever its name. It is a table, as a V1 file is."""
    return bool(_BUNDLE_HEADER.match(file.read(0, min(file.size, 8))))


def is_accessory(file: File, name: str) -> bool:
    """Whether it is in a format that can be read, though a folder's listing passes it over."""
    return bool(_ACCESSORY.fullmatch(name) and _by_content(file, name.lower()))


def format_of(location: Location) -> str:
    """The format of a file that the user named."""
    file = location.open()
    try:
        return format_of_file(file, location.name)
    finally:
        file.close()


def format_of_file(file: File, name: str) -> str:
    name = name.lower()
    if found := _by_content(file, name):
        return found
    if fault := impostor(file):
        raise fault.error()
    if is_bundle_index(file):
        raise UnsupportedError(
            f"{file.path}: this is the index of a V2 checkpoint, under another name. "
            "Name it PREFIX.index, beside its PREFIX.data-* files."
        )
    require_not_foreign(file, name)
    if _ONNX_START.match(file.read(0, min(file.size, 8))):
        return "onnx"
    if name.endswith(".json") and _has_tfjs_keys(file):
        return "tfjs"
    if found := _by_suffix(name):
        return found
    if _has_late_hdf5_header(file):
        return "hdf5"
    blank = " It starts with zeros, as an unfinished download may." if _is_zeros(file) else ""
    raise UnsupportedError(
        f"{file.path}: this is no checkpoint in a format that tfckpt reads.{blank} "
        "Give a checkpoint's prefix, one of its files, or its folder."
    )


def _is_zeros(file: File) -> bool:
    return is_blank(file, min(file.size, 128))


def _has_tfjs_keys(file: File) -> bool:
    """Anywhere, since a long signature or other metadata may come first."""
    return file.size <= MAX_HEADER_BYTES and bool(_TFJS_KEYS.search(file.read(0, file.size)))


def _has_late_hdf5_header(file: File) -> bool:
    """A user block of any power of two may come first. A folder's listing tries only the small."""
    places = (1 << power for power in range(12, (file.size - len(HDF5_MAGIC)).bit_length()))
    return any(file.read(place, len(HDF5_MAGIC)) == HDF5_MAGIC for place in places)


def _by_content(file: File, name: str) -> str | None:
    head = file.read(0, min(file.size, _HEAD_BYTES))
    # These come first, because their last bytes are tensor data and may look like anything.
    if head.startswith(HDF5_MAGIC):
        return "hdf5"
    if head.startswith(_ZIP_MAGICS):
        return _kind_of_zip(head, name)
    if head[4:8] == b"TFL3":
        return "tflite"
    if head.startswith(b"\x93NUMPY"):
        return "npy"
    if name.endswith((".onnx", ".pb")) and name != "saved_model.pb" and _ONNX_START.match(head):
        return "onnx"
    if head[4:9] == b"\0\0\0\0{" and head[9:].lstrip()[:1] in (b'"', b"}"):
        return "safetensors"
    if _BUNDLE_HEADER.match(head):
        return None
    if is_table(file):
        return "v1"
    if head.startswith(b"\x80") and _OLD_TORCH_MAGIC in head[:32]:
        return "torch"
    if any(head.startswith(HDF5_MAGIC, user_block) for user_block in (512, 1024, 2048)):
        return "hdf5"
    if _V1_LISTING.match(head):
        return "v1"  # Its reader says that the end is missing.
    if name.endswith((".index.json", ".weights.json")) or (
        name.endswith(".json") and b'"weight_map"' in head
    ):
        return "index"
    if name.endswith(".json") and (_TFJS_KEYS.search(head) or _TFJS_MANIFEST.match(head)):
        return "tfjs"
    if name == TFJS_MODEL and _has_tfjs_keys(file):
        return "tfjs"
    if name.endswith((".pb", ".pbtxt")) and not impostor(file):
        return "frozen"
    return None


def _kind_of_zip(head: bytes, name: str) -> str | None:
    """By the first member, which is there even if the end of the file is not."""
    first = head[30 : 30 + int.from_bytes(head[26:28], "little")]
    if name.endswith(".zip"):
        return None  # An archive of other files, whatever comes first in it.
    if first.endswith(b".npy"):
        return "npz"
    if first.endswith(b"/data.pkl"):
        return "torch"
    if first in (b"metadata.json", b"model.weights.h5"):
        return "keras"
    by_suffix = _by_suffix(name)
    return by_suffix if by_suffix in ("npz", "torch", "keras") else None


def _by_suffix(name: str) -> str | None:
    return _BY_SUFFIX.get(name[name.rfind(".") :])
