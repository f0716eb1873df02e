"""What only Windows does. Elsewhere, run `.ci/windows-python -m pytest tests/windows`."""

import sys

import pytest

collect_ignore_glob = [] if sys.platform == "win32" else ["*"]


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
