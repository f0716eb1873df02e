"""The HTML report. Python gathers the data; the files in `assets` draw it."""
