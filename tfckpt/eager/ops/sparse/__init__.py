"""Ops on sparse and ragged tensors, each of which is passed as several plain tensors.

common/sparse_tensors.py and common/ragged_rows.py describe the two forms. Then start at
rearrange.py for sparse tensors, and at ragged.py for ragged ones.
"""
