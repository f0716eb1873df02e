"""Ops on strings, and the lookup tables and hashes that turn strings into ids.

Start at strings.py. A string tensor is an object array of `bytes`.
"""
