"""The shells of Windows hand patterns to the program as they were typed."""

import subprocess
import sys

import numpy as np

import tfckpt


def run(*words):
    command = [sys.executable, "-m", "tfckpt_cli", *words]
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


def test_a_glob_of_tensors_is_not_matched_against_the_folder():
    tfckpt.save("bert.ckpt", {"bert/w": np.ones(2), "head": np.ones(2)})
    listed = run("ls", "bert.ckpt", "bert*")
    assert [line.split()[0] for line in listed.splitlines() if "\t" in line] == ["bert/w"]


def test_a_wildcard_among_several_paths_is_expanded(cli):
    for worker in (0, 1):
        tfckpt.save(f"run[1]/worker-{worker}/part", {f"w{worker}": np.ones(2)})
        tfckpt.save(f"step-{worker}", {"w": np.full(2, worker, np.float32)})
    assert cli("merge", "run[1]\\worker-*\\part.index", "-o", "whole.npz").exit_code == 0
    assert sorted(tfckpt.load("whole.npz")) == ["w0", "w1"]
    assert cli("average", "step-?.index", "-o", "mean.npz").exit_code == 0
    assert tfckpt.load("mean.npz")["w"].tolist() == [0.5, 0.5]
    assert "absent*" in cli("merge", "absent*", "-o", "none.npz").stderr
