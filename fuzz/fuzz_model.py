"""Graphs: parsing, binding, planning and running, under tight limits.

Most changes to a graph's bytes break its parse. So an input that starts with a seed's number is
read as a list of edits to that seed's nodes instead, and reaches the planner. How many did is
printed as the run goes on.
"""

import sys
from collections import Counter
from contextlib import suppress
from functools import cache
from pathlib import Path

import numpy as np
from scaffolding import scratch

import tfckpt
from tfckpt.eager import Limits
from tfckpt.eager.graph.plan import supported_ops
from tfckpt_formats.graphs.parsing import read_metagraphs
from tfckpt_formats.storage import location_of

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))
from support import graphs

LIMITS = Limits(max_iterations=200, max_call_depth=16, max_nodes=2000, max_tensor_bytes=1 << 18)
TEXTS = [
    graphs.tf1_loop(5),
    graphs.functional_loop(5),
    graphs.recursion(3),
    graphs.restored_variables(),
    graphs.listed_rows(),
]
WEIGHTS = {"w": np.ones((4, 2), "float32")}
TALLY = Counter()


@cache
def messages() -> list:
    found = []
    for text in TEXTS:
        scratch("seed.pbtxt").write_text(text)
        found.append(read_metagraphs(location_of(scratch("seed.pbtxt")))[0].graph_def)
    return found


@cache
def op_names() -> list[str]:
    return supported_ops()


def seeds():
    for number, graph in enumerate(messages()):
        yield bytes([number, 1, 3, 0, 2])
        yield graph.SerializeToString()
    yield TEXTS[0].encode()


def edited(seed, edits: bytes) -> bytes:
    graph = type(seed).FromString(seed.SerializeToString())
    nodes = [*graph.node, *(node for each in graph.library.function for node in each.node_def)]
    for kind, first, second, number in zip(*[iter(edits[:64])] * 4, strict=False):
        node, other = nodes[first % len(nodes)], nodes[second % len(nodes)]
        name = ("^{}", "{}", "{}:1", "{}:output:0")[number % 4].format(other.name)
        match kind % 7:
            case 0:
                node.op = op_names()[(second << 8 | number) % len(op_names())]
            case 1:
                node.op = other.op
            case 2:
                node.input.append(name)
            case 3 if node.input:
                node.input[number // 4 % len(node.input)] = name
            case 4 if node.input:
                del node.input[number % len(node.input)]
            case 5 if node.attr and other.attr:
                source = other.attr[sorted(other.attr)[number % len(other.attr)]]
                node.attr[sorted(node.attr)[number // 4 % len(node.attr)]].CopyFrom(source)
            case 6 if node.op == "Const":
                node.attr["value"].tensor.int_val[:] = [(second - 128) << number % 24]
    return graph.SerializeToString()


def exercise(data):
    TALLY["inputs"] += 1
    if TALLY["inputs"] % 1000 == 0:
        print("tally:", dict(TALLY), file=sys.stderr)
    if data[:1] and data[0] < len(TEXTS):
        data = edited(messages()[data[0]], data[1:])
    scratch("graph.pb").write_bytes(data)
    with suppress(tfckpt.CheckpointError):
        tfckpt.load(scratch("graph.pb"))
    model = tfckpt.load_model(scratch("graph.pb"), checkpoint=WEIGHTS, limits=LIMITS)
    assert all(spec.dtype for spec in model.placeholders.values())
    results = []
    for name in ["y", "y", *model.ends[:2], *list(model.nodes)[:1]]:
        with suppress(tfckpt.CheckpointError):
            results.append(model.run([name]))
    TALLY.update(loaded=1, planned=int(bool(model._calls)), ran=int(bool(results)))
