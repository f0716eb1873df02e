"""`report`: one HTML page about a checkpoint.

Start at `page.py`. `content.py` gathers the data, and the files in `assets/` draw it.
"""
