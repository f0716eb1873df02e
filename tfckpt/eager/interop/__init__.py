"""Sharing a tensor's memory with other libraries, without a copy.

dlpack.py speaks DLPack in both directions. from_memory.py wraps memory that something else owns.
"""
