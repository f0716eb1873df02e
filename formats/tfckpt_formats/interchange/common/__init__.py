"""What the formats of other libraries share.

Reading starts at `read_file.py`, which gives a format's `Contents` to `unpack.py`. Writing starts
at `pack.py`.
"""
