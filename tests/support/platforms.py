"""Marking the tests that Windows cannot run."""

import sys

import pytest


def needs_posix(what):
    return pytest.mark.skipif(sys.platform == "win32", reason=f"needs POSIX, for {what}")
