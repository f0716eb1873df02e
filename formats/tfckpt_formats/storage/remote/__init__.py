"""Files behind a URL.

Start at `location.py`. A `Store` (`store.py`) makes the requests, through fsspec or plain HTTP,
and `staging.py` writes.
"""
