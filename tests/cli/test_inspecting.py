"""`ls`, `show` and `inspect`, and what all commands have in common."""

import json
import os
import subprocess
import sys

import numpy as np
import pytest

import tfckpt
from support.checkpoints import VALUE
from tfckpt_cli import output

COMMAND = [sys.executable, "-m", "tfckpt_cli"]


def test_ls_prints_plain_lines_and_says_what_it_chose(cli, samples):
    result = cli("ls", samples / "v2", "embedding*", "--slices")
    lines = result.stdout.splitlines()
    assert lines[:2] == [
        "embedding\tfloat32\t[100, 16]\t6.4 KB\t4\t",
        "  [0:25, 0:16]\tfloat32\t[25, 16]\t1.6 KB\t\t",
    ]
    assert lines[-1] == "3 tensors, 4,800 values, 19.2 KB, of which 12.8 KB is optimizer state"
    assert result.stderr == f"Using {samples / 'v2/model.ckpt-300'}\n"


def test_ls_json(cli, samples):
    path = samples / "v1/model.ckpt"
    listed = json.loads(cli("ls", path, "*/bias", "--json", "--sort", "size").stdout)
    tensors = [
        {
            "name": name,
            "dtype": "float32",
            "shape": [n],
            "bytes": 4 * n,
            "role": "weight",
            "slices": [{"start": [0], "shape": [n]}],
        }
        for name, n in (("hidden/bias", 32), ("output/bias", 3))
    ]
    assert listed == {"path": str(path), "format": "v1", "tensors": tensors}


def test_ls_shows_variable_names_but_does_not_need_the_data(cli, samples, tmp_path):
    assert (
        f"kernel{VALUE}\tfloat32\t[16, 32]\t2.0 KB\t1\thidden/kernel"
        in cli("ls", samples / "object").stdout
    )
    (tmp_path / "c.index").write_bytes((samples / "object/ckpt-1.index").read_bytes())
    assert "22 tensors" in cli("ls", tmp_path / "c").stdout


def test_ls_tree_on_a_terminal(terminal, tmp_path):
    tfckpt.save(tmp_path / "m", {name: np.zeros(1) for name in ("a", "a/b", "a/c/d/e", "z")})
    assert terminal("ls", tmp_path / "m", "--tree")[:-1] == [
        "scope     size  tensors",
        "a         24 B        3",
        "├─ b       8 B        1",
        "└─ c/d/e   8 B        1",
        "z          8 B        1",
    ]


@pytest.mark.parametrize(
    "words", [["ls"], ["ls", "--tree"], ["ls", "--json"], ["inspect", "--all_tensors=true"]]
)
def test_a_name_cannot_steer_the_terminal(cli, tmp_path, words):
    path = tfckpt.save(tmp_path / "m", {"\x1b[2Jx\x9b\udcff": [b"\x1b]0;"]})
    printed = cli(*words, path).stdout
    assert "[2Jx" in printed
    assert printed.replace("\t", "").replace("\n", "").isprintable()


@pytest.mark.parametrize(
    ("text", "index"),
    [
        ("10:20, :4", np.s_[10:20, :4]),
        ("[3:5, -1]", np.s_[3:5, -1]),
        ("[7, 99]", [7, 99]),
        ("..., 2", np.s_[..., 2]),
        ("5,5", (5, 5)),
    ],
)
def test_show_a_window(cli, samples, text, index):
    expected = tfckpt.load(samples / "object", names="variable")["embedding/embeddings"][index]
    words = "show", samples / "object", "embedding/embeddings:0", "--index", text
    assert json.loads(cli(*words, "--json").stdout)["values"] == expected.tolist()
    assert cli(*words).stdout.partition("\n")[2].split() == str(expected).split()


def test_json_is_strict(cli, tmp_path):
    path = tfckpt.save(tmp_path / "m", {"w": [np.nan, -np.inf, 1.5]})
    assert json.loads(cli("show", path, "w", "--json").stdout)["values"] == ["nan", "-inf", 1.5]


@pytest.mark.parametrize(
    ("flags", "arguments"),
    [
        ([], {}),
        (["--all_tensors"], {"all_tensors": True}),
        (["--all_tensor_names=True", "--all_tensors=false"], {"all_tensor_names": True}),
        (["--tensor_name", f"save_counter{VALUE}"], {"tensor_name": f"save_counter{VALUE}"}),
        (["--count_exclude_pattern=SLOT"], {"count_exclude_pattern": "SLOT"}),
        (["--all_tensors", "--printoptions", "precision=2", "threshold=9"], {"all_tensors": True}),
    ],
)
def test_inspect_prints_what_tensorflows_tool_does(tf, cli, samples, capsys, flags, arguments):
    from tensorflow.python.tools.inspect_checkpoint import print_tensors_in_checkpoint_file

    path = str(samples / "object/ckpt-1")
    with np.printoptions(**({"precision": 2, "threshold": 9} if "--printoptions" in flags else {})):
        print_tensors_in_checkpoint_file(
            path, **{"tensor_name": "", "all_tensors": False} | arguments
        )
    theirs = capsys.readouterr().out
    assert cli("inspect", f"--file_name={path}", *flags).stdout == theirs


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["ls", "absent"], "no such checkpoint"),
        (["ls", "README.md"], "no checkpoint in a format"),
        (["show", "v2", "hiden/bias"], "Did you mean 'hidden/bias'"),
        (["show", "v2", "embedding", "--index", "500"], "out of bounds"),
        (["show", "v2", "embedding", "--index", "print(1)"], "as in NumPy"),
        (["inspect", "--file_name", "v2", "--tensor_name", "x"], "no tensor 'x'"),
    ],
)
def test_errors_go_to_stderr_with_status_2(cli, samples, monkeypatch, words, message):
    monkeypatch.chdir(samples)
    result = cli(*words)
    assert (result.exit_code, result.stdout) == (2, "")
    assert message in result.stderr


def test_quiet_when_the_pipe_closes(tmp_path):
    path = tfckpt.save(tmp_path / "m", {f"w{n}": np.zeros(1) for n in range(9000)})
    with subprocess.Popen(
        [*COMMAND, "ls", path], stdout=subprocess.PIPE, stderr=subprocess.PIPE
    ) as process:
        process.stdout.readline()
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 0)


def test_the_shell_completes_tensor_names(samples):
    typed = {
        "_TFCKPT_COMPLETE": "bash_complete",
        "COMP_WORDS": "tfckpt show v1 hid",
        "COMP_CWORD": "3",
    }
    offered = subprocess.check_output(COMMAND, cwd=samples, env=os.environ | typed, text=True)
    assert offered.split() == ["plain,hidden/bias", "plain,hidden/kernel"]


def test_progress_is_drawn_on_a_terminal(monkeypatch, capsys):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    monkeypatch.setenv("TERM", "xterm")
    with output.progress_bar("Writing") as progress:
        progress(500, 1000)
    assert "0.5/1.0 kB" in capsys.readouterr().err


@pytest.mark.parametrize("shape", [(2000,), (7, 400), (40, 2, 50)])
def test_show_abridges_a_large_tensor_without_loading_it(cli, tmp_path, monkeypatch, shape):
    value = np.random.default_rng(0).normal(size=shape)
    path = tfckpt.save(tmp_path / "m", {"w": value}, partitions={"w": 3})
    whole = cli("show", path, "w").stdout
    monkeypatch.setattr("tfckpt_cli.commands.show._MOST_READ_WHOLE", 0)
    monkeypatch.delattr(tfckpt.StoredTensor, "__getitem__")
    assert cli("show", path, "w").stdout == whole


def test_ls_on_a_terminal_puts_long_keys_last(terminal, samples):
    header, row, _ = terminal("ls", samples / "object", "logits/bias", "--wide")
    assert (header.split()[0], header.split()[-1]) == ("variable", "key")
    assert (row.split()[0], row.split()[-1]) == (
        "logits/bias",
        f"model/layer_with_weights-2/bias{VALUE}",
    )


@pytest.mark.parametrize("flags", [[], ["--all_tensor_names"]])
def test_inspect_keeps_a_name_on_one_line(cli, tmp_path, flags):
    path = tfckpt.save(tmp_path / "m", {"a\nforged": 1.0}, sync=False)
    assert "a\\nforged" in cli("inspect", "--file_name", path, *flags).stdout
