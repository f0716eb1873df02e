"""Tensors that arrive inside strings: raw bytes, CSV, base64, TensorProtos and images."""

import base64
import io
import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from tfckpt.eager.opdef.registry import NUMBER, Array, define
from tfckpt.eager.opdef.specs import Shape, TensorSpec, same_shape
from tfckpt.eager.ops.common import allocate
from tfckpt.eager.ops.common.shape_rules import join, known
from tfckpt.eager.ops.text.string_numbers import parser_for
from tfckpt_formats.dtypes import DType, from_numpy
from tfckpt_formats.errors import import_extra

_RAW = f"{NUMBER} bool"
_BASE64 = re.compile(rb"[\w-]*={0,2}")
_QUOTED_FIELD = re.compile(rb'"((?:[^"]|"")*+)"')
_IMAGE_FORMATS = ["PNG", "JPEG", "BMP", "GIF"]
_IMAGE_MODES = {1: "L", 2: "LA", 3: "RGB", 4: "RGBA"}


def _raw_shape(strings: TensorSpec, *fixed_length: TensorSpec, out_type: DType) -> Shape:
    length = known(fixed_length[0]) if fixed_length else None
    return join(strings.shape, (length and length // out_type.size,))


@define("DecodeRaw(bytes: string) -> output: out_type", out_type=_RAW, shape=_raw_shape, grad=None)
def _decode_raw(strings: Array, *, out_type: DType, little_endian: bool = True) -> Array:
    length, *others = set(map(len, strings.flat)) or {0}
    if others or length % out_type.size:
        raise ValueError(f"the strings must have one length, a multiple of {out_type.size}")
    values = np.frombuffer(allocate.join(b"", strings.ravel().tolist()), out_type.numpy)
    values = values if little_endian else values.byteswap()
    return values.reshape(*strings.shape, length // out_type.size)


@define(
    "DecodePaddedRaw(input_bytes: string, fixed_length: int32) -> output: out_type",
    out_type=_RAW,
    shape=_raw_shape,
    grad=None,
)
def _decode_padded_raw(
    strings: Array, fixed_length: Array, *, out_type: DType, little_endian: bool = True
) -> Any:
    _, length = allocate.require_room([strings.size, fixed_length.item()], np.uint8)
    padded = allocate.map_elements(lambda text: text[:length].ljust(length, b"\0"), strings)
    return _decode_raw(padded, out_type=out_type, little_endian=little_endian)


@define("EncodeBase64(input: string) -> output: string", shape=same_shape)
def _encode_base64(strings: Array, *, pad: bool = False) -> Array:
    unwanted = b"" if pad else b"="
    return allocate.map_elements(lambda s: base64.urlsafe_b64encode(s).rstrip(unwanted), strings)


@define("DecodeBase64(input: string) -> output: string", shape=same_shape)
def _decode_base64(strings: Array) -> Array:
    def decode(text: bytes) -> bytes:
        if not _BASE64.fullmatch(text):
            raise ValueError("the input is not web-safe base64, which has - and _ for + and /")
        return base64.urlsafe_b64decode(text + b"==")

    return allocate.map_elements(decode, strings)


def _csv_fields(record: bytes, delimiter: bytes, quoting: bool) -> list[bytes]:
    """One record's fields. Unlike the csv module, TensorFlow refuses stray quotes."""
    fields: list[bytes] = []
    at = len(record) - len(record.lstrip(b"\r\n"))
    while record and at <= len(record):
        if quoting and (quoted := _QUOTED_FIELD.match(record, at)):
            field, end = quoted[1].replace(b'""', b'"'), quoted.end()
            sound = record[end : end + 1] in (delimiter, b"")
        else:
            end = found if (found := record.find(delimiter, at)) >= 0 else len(record)
            field = record[at:end]
            sound = not (b"\n" in field or b"\r" in field or (quoting and b'"' in field))
        if not sound:
            raise ValueError(f"field {len(fields)} has a stray quote or line end")
        fields.append(field)
        at = end + 1
    return fields


@define(
    "DecodeCSV(records: string, record_defaults: *OUT_TYPE) -> output: *OUT_TYPE",
    OUT_TYPE="float32 float64 int32 int64 string",
    shape=lambda records, defaults: [[records.shape] * len(defaults)],
    grad=None,
)
def _decode_csv(
    records: Array,
    defaults: list[Array],
    *,
    field_delim: bytes = b",",
    use_quote_delim: bool = True,
    na_value: bytes = b"",
    select_cols: Sequence[int] = (),
) -> list[Array]:
    if len(field_delim) != 1:
        raise ValueError("field_delim must be one character")
    allocate.require_room([records.size, len(defaults)], np.int64)
    parsers = [bytes if d.dtype == object else parser_for(from_numpy(d.dtype)) for d in defaults]
    columns = [np.empty(records.size, default.dtype) for default in defaults]
    for row, record in enumerate(records.flat):
        try:
            fields = _csv_fields(record, field_delim, use_quote_delim)
            if select_cols:
                fields = [fields[column] for column in select_cols if 0 <= column < len(fields)]
            if len(fields) != len(defaults):
                raise ValueError(f"there are {len(fields)} fields, not {len(defaults)}")
            for column, field in enumerate(fields):
                missing = field in (b"", na_value)
                if missing and not defaults[column].size:
                    raise ValueError(f"field {column} is required, and missing")
                columns[column][row] = (
                    defaults[column].item() if missing else parsers[column](field)
                )
        except ValueError as error:
            raise ValueError(f"record {row}: {error}") from None
    return [column.reshape(records.shape) for column in columns]


@define("ParseTensor(serialized: string) -> output: out_type", grad=None)
def _parse_tensor(serialized: Array, *, out_type: DType) -> Array:
    from google.protobuf.message import DecodeError

    from tfckpt_formats.encoding.protos import message_class
    from tfckpt_formats.graphs.constants import Constant

    try:
        tensor = Constant(message_class("TensorProto").FromString(serialized.item()))
    except DecodeError:
        raise ValueError("the input is not a serialized tensor") from None
    if tensor.dtype is not out_type:
        raise ValueError(f"the tensor is {tensor.dtype}, not {out_type}")
    allocate.require_room(tensor.shape, out_type)
    return tensor.read()


def _native_channels(image: Any) -> int:
    if image.format == "GIF":
        return 3
    colours = 1 if image.getbands()[0] in "1L" else 3
    return colours + int(image.has_transparency_data)


def _frames(contents: Array, channels: int, animated: bool) -> tuple[Array, str]:
    """The frames of an image file, [count, height, width, channels], and its format."""
    pillow = import_extra("PIL.Image", "image", "Decoding images")
    if channels not in (0, 1, 3, 4):
        raise ValueError("channels must be 0, 1, 3 or 4")
    try:
        image = pillow.open(io.BytesIO(contents.item()), formats=_IMAGE_FORMATS)
        if image.mode.startswith("I"):
            raise ValueError("images of 16 bits are not supported")
        channels = channels or _native_channels(image)
        count = image.n_frames if animated and image.format == "GIF" else 1
        frames = allocate.filled([count, image.height, image.width, channels], np.uint8)
        image.draft(_IMAGE_MODES[channels], None)
        for number in range(count):
            image.seek(number)
            frames[number] = np.atleast_3d(np.asarray(image.convert(_IMAGE_MODES[channels])))
    except (OSError, SyntaxError, EOFError, pillow.DecompressionBombError) as error:
        raise ValueError(f"this is not a sound PNG, JPEG, BMP or GIF image: {error}") from None
    return frames, image.format


def _scaled(pixels: Array, dtype: DType) -> Any:
    return pixels / 255 if dtype.is_floating else pixels * dtype.numpy.type(256**dtype.size // 255)


def _image_shape(contents: TensorSpec, *, channels: int) -> Shape:
    return None, None, channels or None


@define("DecodeBmp(contents: string) -> image: uint8", shape=_image_shape)
def _decode_still(contents: Array, *, channels: int = 0) -> Any:
    return _frames(contents, channels, animated=False)[0][0]


@define(
    "DecodePng(contents: string) -> image: dtype=uint8", dtype="uint8 uint16", shape=_image_shape
)
def _decode_png(contents: Array, *, dtype: DType, channels: int = 0) -> Any:
    return _scaled(_decode_still(contents, channels=channels), dtype)


@define(
    "DecodeJpeg(contents: string) -> image: uint8",
    shape=_image_shape,
    ignore="fancy_upscaling try_recover_truncated acceptable_fraction dct_method",
)
def _decode_jpeg(contents: Array, *, channels: int = 0, ratio: int = 1) -> Any:
    if ratio != 1:
        raise ValueError("only a ratio of 1 is supported")
    return _decode_still(contents, channels=channels)


@define("DecodeGif(contents: string) -> image: uint8", shape=lambda contents: (None, None, None, 3))
def _decode_gif(contents: Array) -> Array:
    return _frames(contents, 3, animated=True)[0]


@define(
    "DecodeImage(contents: string) -> image: dtype=uint8", dtype="uint8 uint16 float32", grad=None
)
def _decode_image(
    contents: Array, *, dtype: DType, channels: int = 0, expand_animations: bool = True
) -> Any:
    frames, kind = _frames(contents, channels, expand_animations)
    return _scaled(frames if expand_animations and kind == "GIF" else frames[0], dtype)
