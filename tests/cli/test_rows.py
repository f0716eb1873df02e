"""`tfckpt rows`, and the flags with which the other commands treat tables."""

import json

import numpy as np
import pytest

import tfckpt


@pytest.fixture(autouse=True)
def model(tmp_path, monkeypatch):
    """By "mod", id i has the row [i, -i]."""
    monkeypatch.chdir(tmp_path)
    stored = np.array([0, 2, 4, 1, 3])[:, None] * [1.0, -1.0] + 0
    tensors = {"t": stored, "step": 9, "h-keys": np.array([-5, 8]), "h-values": np.array([1, 2])}
    tfckpt.save("m", tensors, partitions={"t": 2}, sync=False)
    (tmp_path / "old.txt").write_text("a\nb\n7\n\x1b[2J\ne\n")
    (tmp_path / "new.txt").write_text("e\nb\n")


def printed(cli, *words):
    result = cli("rows", *words, "--json")
    assert result.exit_code == 0, result.output
    found = json.loads(result.stdout)
    return dict(zip(found["keys"], found["values"], strict=True))


def test_rows_by_id_key_and_word(cli):
    assert cli("rows", "m", "t", 3, 1, "--strategy", "mod").stdout == "3\t3.0 -3.0\n1\t1.0 -1.0\n"
    assert cli("rows", "m", "h", "--", -5).stdout == "-5\t1\n"
    assert printed(cli, "m", "h") == {-5: 1, 8: 2}
    by_word = ["m", "t", "--strategy", "MOD", "--vocabulary", "old.txt"]
    assert printed(cli, *by_word, "7", "e") == {"7": [2, -2], "e": [4, -4]}
    listing = cli("rows", *by_word).stdout
    assert listing.count("\n") == 5 and "\x1b" not in listing


def test_what_was_assumed_goes_to_stderr(cli):
    result = cli("rows", "m", "t", 1)
    assert result.stdout == "1\t2.0 -2.0\n"
    assert "--strategy mod" in result.stderr


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["t", 5], "has no id 5"),
        (["t", "cat"], "--vocabulary"),
        (["h", 1], "has no key 1"),
        (["t", "--format", "csv"], "only with --output"),
        (["t", "-o", "old.txt"], "--force"),
    ],
)
def test_rows_that_cannot_be_given(cli, words, cause):
    result = cli("rows", "m", *words)
    assert (result.exit_code, result.stdout) == (2, "")
    assert cause in result.stderr


def test_exporting(cli):
    result = cli("rows", "m", "t", "--strategy", "mod", "-o", "t.npy")
    assert result.stdout == "Wrote t.npy (npy): 5 rows\n"
    assert np.load("t.npy")[:, 0].tolist() == [0, 1, 2, 3, 4]


def test_editing(cli):
    edits = [
        "--vocabulary",
        "t=old.txt,new.txt",
        "--assign",
        "step=0",
        "--assign",
        "h-values=[3, 4]",
    ]
    result = cli("convert", "m", "out/m", "--strategy", "t=mod", *edits)
    assert "keeps the rows of 2 tokens, drops 3" in result.output
    assert printed(cli, "out", "t", "--strategy", "mod") == {0: [4, -4], 1: [1, -1]}
    assert (tfckpt.load("out")["step"], printed(cli, "out", "h")) == (0, {-5: 3, 8: 4})


@pytest.mark.parametrize(
    ("flag", "text", "cause"),
    [
        ("--vocabulary", "t=old.txt", "OLD.txt,NEW.txt"),
        ("--vocabulary", "t=old.txt,absent.txt", "absent.txt: there is no such vocabulary"),
        ("--assign", "step=[1", "not JSON"),
        ("--assign", "step=zero", "neither JSON nor a file"),
        ("--assign", "step=null", "'step'"),
        ("--assign", "step=1e30", "out of its range"),
        ("--assign", "step=99999999999999999999", "'step'"),
        ("--assign", "stpe=0", "'step'"),
        ("--strategy", "mod", "GLOB=mod"),
    ],
)
def test_a_mistyped_edit(cli, flag, text, cause):
    result = cli("convert", "m", "out/m", flag, text)
    assert result.exit_code == 2
    assert cause in result.stderr


def test_comparing_and_uniting_by_id(cli):
    told = ["--strategy", "t=mod"]
    cli("convert", "m", "three", "--partition", "t=3", *told)
    assert [cli("diff", "m", "three", *flags).exit_code for flags in ([], told)] == [1, 0]
    for command in ("average", "merge"):
        cli(command, "m", "three", "-o", command, *told)
        assert cli("diff", "m", command, *told).exit_code == 0
    assert cli("merge", "m", "three", "-o", "last", "--prefer", "last").exit_code == 0
    assert cli("diff", "three", "last").exit_code == 0
