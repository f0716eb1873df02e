"""Fixtures for the command line."""

import pytest
from click.testing import _NamedTextIOWrapper


@pytest.fixture
def terminal(cli, monkeypatch):
    """Run a command, and give the lines that it shows at 80 columns."""
    monkeypatch.setenv("COLUMNS", "80")
    monkeypatch.setenv("NO_COLOR", "1")
    monkeypatch.setattr(_NamedTextIOWrapper, "isatty", lambda stream: stream.name == "<stdout>")
    return lambda *words: cli(*words).stdout.splitlines()
