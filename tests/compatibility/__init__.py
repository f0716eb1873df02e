"""What releases have promised: the files that they wrote, and their public API.

`files/VERSION/` is written once, by that release, with `write_files.py`. `api.json` grows at each
release, with `api_record.py`. Nothing is ever taken from either.
"""
