"""`tfckpt graph`, and what `tfckpt signatures` suggests."""

import json

import pytest


@pytest.fixture(autouse=True)
def among_the_samples(samples, monkeypatch):
    monkeypatch.chdir(samples)


def test_a_signature_is_printed_as_a_program(cli):
    lines = cli("graph", "saved_model", "hidden/Relu").stdout.splitlines()
    assert [line.partition("  #")[0] for line in lines] == [
        "input ids  int32[?, 4]",
        "%1 = ResourceGather(embedding/embeddings [100, 16], ids)  float32[?, 4, 16]",
        "%2 = Mean(%1, 1)  float32[?, 16]",
        "%3 = MatMul(%2, hidden/kernel [16, 32])  float32[?, 32]",
        "%4 = BiasAdd(%3, hidden/bias [32])  float32[?, 32]",
        "%5 = Relu(%4)  float32[?, 32]",
        "return %5",
    ]


def test_a_training_graph_is_printed_up_to_its_likeliest_output(cli):
    found = json.loads(cli("graph", "v2", "--json").stdout)
    ops = "ConcatV2 GatherV2 Mean MatMul AddV2 Relu MatMul AddV2"
    assert [step["op"] for step in found["steps"]] == ops.split()
    assert found["steps"][0]["inputs"][1]["name"] == "embedding[25:50, 0:16]"
    assert found["outputs"][0]["shape"] == [None, 3]
