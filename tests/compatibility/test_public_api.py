"""Today's code keeps every name, signature, op, flag and JSON key of the releases."""

import json
import subprocess
import sys

import pytest

from compatibility.api_record import RECORD, add_to, broken_promises, key_facts, signature_facts


@pytest.fixture(scope="module")
def record():
    return json.loads(RECORD.read_text("utf-8"))


def test_todays_code_keeps_the_record(record):
    pytest.importorskip("distributed", reason="needs dask: pip install '.[dask]'")
    code = "import api_record, json; print(json.dumps(api_record.describe()))"
    result = subprocess.run([sys.executable, "-c", code], cwd=RECORD.parent, capture_output=True)
    assert result.returncode == 0, result.stderr.decode()
    broken = broken_promises(record, json.loads(result.stdout))
    assert not broken, "\n".join(broken)


@pytest.mark.parametrize(
    "subject",
    [
        "tfckpt.load",
        "tfckpt.CheckpointReader.get_tensor",
        "tfckpt.eager.Tensor.__matmul__",
        "tfckpt.eager.ops.relu",
        "tfckpt.distributed.to_dask",
        "returned Verification.ok",
        "op MatMul",
        "command tfckpt convert --force",
        "json ls v2",
    ],
)
def test_a_loss_is_noticed(record, subject):
    today = {other: facts for other, facts in record.items() if other != subject}
    assert broken_promises(record, today) == [f"{subject}: it is gone"]


def released(path, glob=None, *, verify=True): ...


@pytest.mark.parametrize(
    ("today", "complaint"),
    [
        (lambda path, glob=None, *, verify=True, extra=1: 0, None),
        (lambda path, glob=None, verify=True: 0, None),
        (lambda path=".", glob=None, *, verify=True: 0, None),
        (lambda source, glob=None, *, verify=True: 0, "lost 'keyword path'"),
        (lambda path, /, glob=None, *, verify=True: 0, "lost 'keyword path'"),
        (lambda path, extra=1, glob=None, *, verify=True: 0, "lost 'glob at 1'"),
        (lambda path, *, glob=None, verify=True: 0, "lost 'position 1'"),
        (lambda path, glob=None: 0, "lost 'keyword verify'"),
        (lambda path, glob=None, *, verify=False: 0, "lost 'verify=True'"),
        (lambda path, glob, *, verify=True: 0, "now requires glob"),
        (lambda path, glob=None, *, verify=True, extra: 0, "now requires extra"),
    ],
)
def test_a_signature_may_only_grow(today, complaint):
    broken = broken_promises({"f": signature_facts(released)}, {"f": signature_facts(today)})
    assert f"f: {complaint}" in broken if complaint else broken == []


@pytest.mark.parametrize(
    ("today", "complaint"),
    [
        ({"rows": [{"size": 1.5, "note": "new"}], "more": 1}, None),
        ({"rows": [{"note": None}]}, "lost '.rows[].size'"),
        ({"rows": [{"size": "1", "note": None}]}, "lost '.rows[].size: number'"),
        ({"rows": {"size": 1, "note": None}}, "lost '.rows: list'"),
    ],
)
def test_json_may_only_grow(today, complaint):
    was = {"rows": [{"size": 1, "note": None}]}
    broken = broken_promises({"ls": key_facts(was)}, {"ls": key_facts(today)})
    assert f"ls: {complaint}" in broken if complaint else broken == []


def test_a_release_adds_to_the_record_and_never_takes_from_it(tmp_path):
    path = tmp_path / "api.json"
    grown = {"f": ["keyword a", "keyword b"], "g": []}
    add_to(path, {"f": ["keyword a"]})
    assert add_to(path, grown) == 1
    for shrunk in ({"f": grown["f"]}, {"f": ["keyword a"], "g": [], "h": []}):
        with pytest.raises(SystemExit, match="unchanged"):
            add_to(path, shrunk)
    assert json.loads(path.read_text()) == grown
