"""Files behind a URL.

Start at `location.py`. A `Store` (`store.py`) makes the requests: `http_store.py` its own, and
`fsspec_store.py` through any file system, with a subclass for each service whose client needs one.
`staging.py` writes.
"""
