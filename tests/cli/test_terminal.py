"""What people see on a terminal of 80 columns, and flags that mean the same in every command."""

import json
import re

import click
import numpy as np
import pytest

import tfckpt
from tfckpt_cli import help_pages
from tfckpt_cli.main import main

COMMANDS = main.list_commands(click.Context(main))
LONG = "bert/encoder/layer_{}/attention/output/a_rather_long_name_of_a_scope/dense/kernel"


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for step in (1, 2):
        values = {LONG.format(n): np.full((3, 2), np.nan if n == step else 1.5) for n in (1, 2, 10)}
        values |= {f"{name}/Adam": value for name, value in values.items()}
        tfckpt.save(f"run/model-{step}", values, update_state=True)
    return "run"


@pytest.mark.parametrize(
    "line",
    [
        "ls run",
        "ls run --tree",
        "ls {samples}/object",
        "ls {samples}/v2 --slices",
        "stats run",
        "stats run --all-steps",
        "stats run --per-step",
        "stats {samples}/object",
        "diff run/model-1 run/model-2",
        "diff run {samples}/object",
        "convert run new --rename bert=x --dry-run",
        "port {samples}/object m.npz --to torch --dry-run",
        "rows {samples}/v2 embedding 3",
        "show {samples}/v2 hidden/bias",
        "signatures {samples}/saved_model",
        "graph {samples}/saved_model --layers",
    ],
)
def test_output_fits(terminal, run, samples, line):
    lines = terminal(*(word.format(samples=samples) for word in line.split()))
    assert len(lines) > 1
    assert [each for each in lines if len(each) > 80] == []


def test_shortened_names_keep_their_numbers(terminal, run):
    names = [line.split()[0] for line in terminal("stats", run)[1:7]]
    assert len(set(names)) == 6
    assert "/l…10/" in names[-1]


def test_wide_shows_what_was_left_out(terminal, run):
    assert "--wide shows what is cut short" in "".join(terminal("stats", run))
    wide = terminal("stats", run, "--wide")
    assert wide[1].startswith(LONG.format(1))
    assert "histogram" in wide[0]


def test_numbers_sort_as_numbers_only_where_people_read(cli, run, request):
    def layers(lines):
        return re.findall(r"layer_(\d+)", "\n".join(lines))

    assert layers(cli("ls", run, "--strip-optimizer").stdout.splitlines()) == ["1", "10", "2"]
    terminal = request.getfixturevalue("terminal")
    assert layers(terminal("ls", run, "--strip-optimizer", "--wide")) == ["1", "2", "10"]


def test_dots_make_scopes(cli, tmp_path):
    tfckpt.save(tmp_path / "m.npz", {f"net.fc{n}.weight": np.ones(2) for n in (1, 2)})
    rows = cli("ls", tmp_path / "m.npz", "--tree").stdout.splitlines()[:3]
    assert [row.split("\t")[0] for row in rows] == ["net", "  fc1.weight", "  fc2.weight"]


def test_help_lists_each_command_once_with_its_whole_summary(terminal):
    assert sorted(name for names in help_pages.JOBS.values() for name in names) == COMMANDS
    text = "\n".join(terminal("--help"))
    for name in COMMANDS:
        summary = help_pages.summary_of(main.get_command(click.Context(main), name))
        assert re.search(rf"^  {name} +{re.escape(summary)}$", text, re.MULTILINE), name
    usual, _, rare = "\n".join(terminal("convert", "--help")).partition("Rarely needed")
    assert ("--cast [" in usual, "--scheduler" in usual, "--scheduler" in rare) == (
        True,
        False,
        True,
    )


SELECTION = ["--include", "h*", "--include", "log*", "--exclude", "*/bias", "--strip-optimizer"]
SELECTION += ["--names", "variable"]
SELECTED = ["hidden/kernel", "logits/kernel"]


@pytest.mark.parametrize("command", ["ls", "stats"])
def test_selection_in_listings(cli, samples, command):
    printed = json.loads(cli(command, samples / "object", *SELECTION, "--json").stdout)
    assert [each["name"] for each in printed["tensors"]] == SELECTED


@pytest.mark.parametrize("command", ["convert", "average", "merge"])
def test_selection_and_casts_in_writing(cli, samples, tmp_path, command):
    sources = [samples / "object"] * (1 if command == "convert" else 2)
    words = command, *sources, "-o", tmp_path / "m.safetensors", "--cast", "BF16"
    assert cli(*words, *SELECTION, "--dry-run").exit_code == 0
    assert list(tmp_path.iterdir()) == []
    assert cli(*words, *SELECTION, "--no-sync").exit_code == 0
    found = tfckpt.load(tmp_path / "m.safetensors")
    assert {name: each.dtype.name for name, each in found.items()} == dict.fromkeys(
        SELECTED, "bfloat16"
    )


def test_selection_in_comparisons(cli, samples, tmp_path):
    source = samples / "object"
    assert json.loads(cli("diff", source, source, *SELECTION, "--json").stdout)["common"] == 2
    report = cli("report", source, "--against", source, "-o", tmp_path / "r.html", *SELECTION)
    assert "2 tensors" in report.stdout


def test_what_is_left_out_of_a_merge_need_not_agree(cli, run):
    assert cli("merge", "run/model-1", "run/model-2", "-o", "m.npz").exit_code == 2
    cli("merge", "run/model-1", "run/model-2", "-o", "m.npz", "--exclude", "*_[12]/*")
    assert len(tfckpt.load("m.npz")) == 2


@pytest.mark.parametrize("words", ["salvage", "port --to torch --cast fp16", "export"])
def test_the_destination_and_dry_runs(cli, samples, tmp_path, words):
    words, path = (
        [*words.split(), samples / "v2"],
        tmp_path / ("m.pb" if "export" in words else "m.npz"),
    )
    assert "Would write" in cli(*words, path, "--dry-run").stdout
    assert list(tmp_path.iterdir()) == []
    assert cli(*words).exit_code == cli(*words, path, "-o", path).exit_code == 2
    assert cli(*words, "-o", path, "--no-sync").exit_code == 0
    assert path.is_file()


def test_ls_tells_roles(cli, samples):
    tensors = json.loads(cli("ls", samples / "v2", "--json").stdout)["tensors"]
    roles = {each["name"]: each["role"] for each in tensors}
    found = [roles[name] for name in ("embedding", "embedding/Adam", "global_step")]
    assert found == ["weight", "optimizer", "other"]


def test_show_takes_a_glob_and_writes_files(cli, samples, tmp_path):
    source, values = samples / "v2", tfckpt.load(samples / "v2")
    shown = json.loads(cli("show", source, "*/bias", "--json").stdout)["tensors"]
    assert [each["name"] for each in shown] == ["hidden/bias", "output/bias"]
    cli("show", source, "embedding", "--index", "2:4", "-o", tmp_path / "rows.npy")
    np.testing.assert_array_equal(np.load(tmp_path / "rows.npy"), values["embedding"][2:4])
    assert "Write a .npz" in cli("show", source, "*/bias", "-o", tmp_path / "two.npy").stderr
    cli("show", source, "*/bias", "-o", tmp_path / "two.npz")
    np.testing.assert_array_equal(
        np.load(tmp_path / "two.npz")["output/bias"], values["output/bias"]
    )


def test_verify_takes_several_paths_and_all_steps(cli, run, tmp_path):
    (tmp_path / "run" / "model-1.data-00000-of-00001").write_bytes(b"short")
    assert cli("verify", run).exit_code == 0
    assert cli("verify", "run/model-2", "run/model-1").exit_code == 1
    result = cli("verify", run, "--all-steps", "--json")
    printed = json.loads(result.stdout)
    assert (result.exit_code, [each["ok"] for each in printed["results"]]) == (1, [False, True])


@pytest.mark.parametrize("function", ["stats", "verify", "salvage", "report"])
def test_progress_counts_the_bytes_once(samples, tmp_path, function):
    calls, output = [], [tmp_path / "out"] * (function in ("salvage", "report"))
    getattr(tfckpt, function)(samples / "v2", *output, progress=lambda *pair: calls.append(pair))
    size = sum(each.nbytes for each in tfckpt.load(samples / "v2").values())
    assert calls[-1] == (size, size)


def test_a_sentence_goes_on_in_the_next_line(terminal, run):
    lines = terminal("convert", run, "new", "--rename", "^bert=renamed", "--dry-run")
    assert LONG.format(10).replace("bert", "renamed") in re.sub(r"\s", "", "".join(lines))
