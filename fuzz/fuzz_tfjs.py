"""The `model.json` of TF.js, over two shards."""

import json

from scaffolding import scratch, use_converted

WEIGHTS = [
    {"name": "a", "shape": [2], "dtype": "float32"},
    {"name": "b", "shape": [2, 2], "dtype": "float32"},
    {"name": "c", "shape": [2], "dtype": "float32", "quantization": {"dtype": "float16"}},
    {"name": "d", "shape": [1], "dtype": "string"},
]
WEIGHTS[1]["quantization"] = {"dtype": "uint8", "scale": 0.5, "min": -1}
DATA = bytes(range(16)) + b"\x02\0\0\0hi"


def seeds():
    manifest = [{"paths": ["1.bin", "2.bin"], "weights": WEIGHTS}]
    yield json.dumps({"format": "graph-model", "weightsManifest": manifest}).encode()


def exercise(data):
    scratch("1.bin").write_bytes(DATA[:10])
    scratch("2.bin").write_bytes(DATA[10:])
    scratch("model.json").write_bytes(data)
    use_converted(scratch("model.json"))
