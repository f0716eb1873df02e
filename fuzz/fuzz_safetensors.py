"""The header of a safetensors file, and tfckpt's own manifest inside it."""

from functools import cache
from pathlib import Path

from scaffolding import VALUES, scratch, use_fully

import tfckpt


@cache
def header_and_data() -> tuple[bytes, bytes]:
    numbers = {name: value for name, value in VALUES.items() if name != "text"}
    path = tfckpt.save(scratch("seed.safetensors"), numbers, partitions={"split": 2}, sync=False)
    content = Path(path).read_bytes()
    end = 8 + int.from_bytes(content[:8], "little")
    return content[8:end], content[end:]


def seeds():
    header, data = header_and_data()
    yield header
    yield b'{"a":{"dtype":"U8","shape":[%d],"data_offsets":[0,%d]}}' % (len(data), len(data))


def exercise(data):
    path = scratch("model.safetensors")
    path.write_bytes(len(data).to_bytes(8, "little") + data + header_and_data()[1])
    use_fully(path)
