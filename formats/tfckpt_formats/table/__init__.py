"""The sorted table of keys and values, which is a V2 index and the whole of a V1 file.

Start at `table.py`. `block.py` is one of its blocks.
"""
