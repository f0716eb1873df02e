"""Shapes, slices and slice keys. What decodes must survive being encoded again."""

from tfckpt_formats.core import slice_messages as messages
from tfckpt_formats.core.boxes import Box
from tfckpt_formats.core.slice_messages import Extents

SHAPE = (10, 1 << 40, 0)


def seeds():
    extents = Extents(Box((5, 8192, 0), (5, 64, 0)), (2,))
    yield b"\0" + messages.slice_key("a\0b\udcff", extents)[1:]
    yield b"\1" + messages.encode_slice(extents)
    yield b"\2" + messages.encode_shape(SHAPE)


def exercise(data):
    name, scalar = messages.decode_name(data), Extents(Box((), ()))
    assert messages.slice_key_owner(messages.slice_key(name, scalar)) == name
    if (owner := messages.slice_key_owner(data)) is not None:
        assert data.startswith(messages.slice_key(owner, scalar)[:-1])
    if data.startswith(b"\1"):
        extents = messages.decode_slice(data[1:], SHAPE)
        assert messages.decode_slice(messages.encode_slice(extents), SHAPE) == extents
        messages.slice_key(name, extents)
    elif data.startswith(b"\2"):
        shape = messages.decode_shape(data[1:])
        assert messages.decode_shape(messages.encode_shape(shape)) == shape
