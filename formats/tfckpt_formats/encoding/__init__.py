"""Small encodings that several formats use: protobuf, varints and CRC32C.

Start at `wire.py`, which decodes by hand. `protos.py` gives real message classes for the rest.
"""
