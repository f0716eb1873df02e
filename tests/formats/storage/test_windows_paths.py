"""The rules for Windows paths are plain text work, so they are tested everywhere."""

import ntpath

import pytest

from tfckpt_formats.storage.windows_paths import extended, why_reserved

RESERVED = [
    "nul",
    "CON.txt",
    "Aux .tar.gz",
    "conin$",
    "COM9",
    "lpt²",
    "a.",
    "a ",
    "a:b",
    "a*",
    "a\n",
]
ALLOWED = ["null", "com0", "com10", "a.con", ".a", " a", "..", ".", "a#b", "a[1]", "模型"]


@pytest.mark.parametrize("start", ["C:\\", "C:", "runs/", "\\\\host\\share\\", "\\\\?\\C:\\"])
def test_reserved_names(start):
    for name in RESERVED + ALLOWED:
        for path in (start + name, f"{start}{name}/model"):
            assert bool(why_reserved(path)) == (name in RESERVED), path
            if hasattr(ntpath, "isreserved"):  # Python's own judgement, from 3.13 on.
                assert ntpath.isreserved(path) == (name in RESERVED), path


@pytest.mark.parametrize(
    ("path", "expected"),
    [
        ("C:/a/../b/./m", "\\\\?\\C:\\b\\m"),
        ("C:/", "\\\\?\\C:\\"),
        ("C:/a/", "\\\\?\\C:\\a\\"),
        ("//host/share/m", "\\\\?\\UNC\\host\\share\\m"),
        ("\\\\?\\C:\\m", "\\\\?\\C:\\m"),
    ],
)
def test_the_form_without_a_limit(path, expected):
    assert extended(path) == expected
