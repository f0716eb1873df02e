"""Embedding tables: which stored row belongs to which id, key or word.

Start at `table.py`, which reads them. `strategies.py` knows how ids are spread over partitions,
`key_values.py` reads hash tables, and `moved_rows.py` is how the edits put rows in another order.
"""
