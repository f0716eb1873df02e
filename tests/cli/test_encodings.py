"""Every command prints to a console or pipe whose encoding lacks the letters of a name."""

import json

import numpy as np
import pytest
from click.testing import CliRunner

import tfckpt
from tfckpt_cli.main import main

NAME, PATH = "größe/权重", "模型"


def run(encoding, *words):
    return CliRunner(charset=encoding).invoke(main, words, catch_exceptions=False)


@pytest.fixture(autouse=True)
def checkpoints(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    tfckpt.save(PATH, {NAME: np.ones(2), "words": np.array(["猫"])}, sync=False)
    tfckpt.save("other", {NAME: np.full(2, np.nan)}, sync=False)


@pytest.mark.parametrize("on_terminal", [False, True])
@pytest.mark.parametrize("encoding", ["ascii", "cp1252", "cp437"])
def test_what_cannot_be_spelled_is_escaped(monkeypatch, encoding, on_terminal):
    monkeypatch.setattr("click.testing._NamedTextIOWrapper.isatty", lambda self: on_terminal)
    for words, status, shown in [
        (["ls", PATH], 0, NAME),
        (["stats", PATH], 0, NAME),
        (["inspect", PATH, "--all_tensors"], 0, NAME),
        (["diff", PATH, "other"], 1, NAME),
        (["verify", f"{PATH}.index"], 0, PATH),
        (["convert", PATH, f"{PATH}.npz"], 0, PATH),
        (["report", PATH, "-o", f"{PATH}.html"], 0, PATH),
        (["show", PATH, "größe/权"], 2, NAME),
    ]:
        result = run(encoding, *words)
        assert result.exit_code == status, words
        printed = result.stdout_bytes + result.stderr_bytes
        assert shown.encode(encoding, "backslashreplace") in printed or shown.encode() in printed


def test_json_keeps_every_letter():
    listed = json.loads(run("ascii", "ls", PATH, "--json").stdout)
    assert NAME in [tensor["name"] for tensor in listed["tensors"]]


def test_help_is_ascii():
    for command in ([], *([name] for name in main.list_commands(None))):
        assert run("utf-8", *command, "--help").stdout.isascii(), command
