"""Protobuf message classes, built from the descriptor set that `formats/proto/build.py` writes.

The pool is private: TensorFlow's own messages live in the default one, and may be imported too.
"""

from functools import cache
from pathlib import Path
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory


@cache
def _pool() -> descriptor_pool.DescriptorPool:
    pool = descriptor_pool.DescriptorPool()
    stored = Path(__file__).with_name("descriptors.pb").read_bytes()
    for file in descriptor_pb2.FileDescriptorSet.FromString(stored).file:
        pool.Add(file)
    return pool


@cache
def message_class(name: str) -> Any:
    """The class of a message in `formats/proto`, such as "CheckpointState"."""
    return message_factory.GetMessageClass(_pool().FindMessageTypeByName(f"tfckpt.{name}"))
