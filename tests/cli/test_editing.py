"""`convert`, `average` and `merge`: that flags reach the library, and what they print."""

import json

import numpy as np
import pytest

import tfckpt
from support.checkpoints import assert_same, boxes


def test_flags_compose(cli, samples, tmp_path):
    result = cli(
        *("convert", samples / "v2", tmp_path / "m", "--strip-optimizer", "--use-ema"),
        *("--cast", "*/bias=float64", "--cast", "BFloat16", "--exclude", "output/*"),
        *(
            "--rename",
            "hidden(?=/k)=a=b",
            "--resize",
            "embedding=102",
            "--partition",
            "embedding=2:1",
        ),
    )
    assert result.stdout == f"Wrote {tmp_path / 'm'} (v2): 4 tensors, 4.6 KB (25.0 KB saved)\n"
    dtypes = tfckpt.load_checkpoint(tmp_path / "m").get_variable_to_dtype_map()
    assert dtypes == {
        "a=b/kernel": "bfloat16",
        "embedding": "bfloat16",
        "global_step": "int64",
        "hidden/bias": "float64",
    }
    assert boxes(tmp_path / "m", "embedding") == [((0, 0), (102, 8)), ((0, 8), (102, 8))]


def test_a_dry_run_prints_the_plan(cli, samples, tmp_path):
    words = (
        "convert",
        samples / "v1",
        tmp_path / "m",
        "--include",
        "hidden/*",
        "--cast",
        "*/kernel=float16",
        "--dry-run",
    )
    lines = cli(*words).stdout.splitlines()
    assert lines[:2] == ["embedding\tleft out", "hidden/kernel\tfloat32 -> float16"]
    assert lines[-1].endswith("2 tensors, 1.2 KB (7.8 KB saved)")
    plan = json.loads(cli(*words, "--json").stdout)
    assert (plan["written"], plan["bytes_before"], plan["bytes_after"]) == (False, 8972, 1152)
    assert not list(tmp_path.iterdir())


def test_force_and_skip_unsupported(cli, tmp_path):
    source = tfckpt.save(tmp_path / "m", {"w": [1.0], "words": ["a"]})
    words = "convert", source, tmp_path / "m.safetensors"
    refused = cli(*words)
    assert (refused.exit_code, "'words'" in refused.stderr, words[2].exists()) == (2, True, False)
    assert "Left out 'words'" in cli(*words, "--skip-unsupported").stderr
    assert "--force" in cli(*words, "--skip-unsupported").stderr
    assert cli(*words, "--skip-unsupported", "--force").exit_code == 0


@pytest.mark.parametrize(
    "flag", ["--rename=x", "--resize=embedding=many", "--partition=embedding", "--format=v3"]
)
def test_a_malformed_flag_is_a_usage_error(cli, samples, tmp_path, flag):
    result = cli("convert", samples / "v1", tmp_path / "m", flag)
    assert (result.exit_code, "Invalid value" in result.stderr) == (2, True)


def test_average_and_merge(cli, tmp_path):
    for step in (1, 2, 4):
        tfckpt.save(tmp_path / f"run/m-{step}", {"w": float(step), "step": step}, update_state=True)
    assert "m-2 + " in cli("average", tmp_path / "run", "--last", 2, "-o", tmp_path / "mean").stderr
    cli("merge", tmp_path / "mean", tfckpt.save(tmp_path / "b", {"b": 1}), "-o", tmp_path / "all")
    assert_same(
        tfckpt.load(tmp_path / "all"), {"w": np.array(3.0), "step": np.array(4), "b": np.array(1)}
    )
