"""The config of a Keras model: describing it, verifying it, and porting it.

Most changes to JSON break its parse. So an input that starts with a seed's number is read as a
list of edits to that seed's values instead.
"""

import copy
import json
from contextlib import suppress

import h5py
import numpy as np
from scaffolding import scratch

import tfckpt


def layer(class_name, name, *sources, **config):
    nodes = [[[source, 0, 0, {}] for source in sources]] if sources else []
    config["name"] = name
    return {"class_name": class_name, "name": name, "config": config, "inbound_nodes": nodes}


LAYERS = [
    layer("InputLayer", "x", batch_input_shape=[None, 3, 2], dtype="float32"),
    layer("LSTM", "rnn", "x", units=1, recurrent_activation="hard_sigmoid", time_major=False),
    layer("Dense", "dense", "rnn", units=2, activation="relu"),
    layer("TFOpLambda", "op", "dense", function="math.abs"),
    layer("Concatenate", "both", "dense", "op", axis=-1),
]
ENDS = {"input_layers": [["x", 0, 0]], "output_layers": [["both", 0, 0]]}
CONFIGS = [
    {"class_name": "Functional", "config": {"name": "m", "layers": LAYERS, **ENDS}},
    {"class_name": "Sequential", "config": LAYERS[:3]},
]
SHAPES = {"rnn": [(2, 4), (1, 4), (4,)], "dense": [(1, 2), (2,)]}
VALUES = [None, True, -1, 0, 1, 2**40, 0.5, "", "x", "dense", [], [1], [[]], {}, {"config": 1}]
VALUES += ["Bidirectional", "BatchNormalization", "Lambda", "GRU", "Sequential", "Merge"]


def seeds():
    for number, config in enumerate(CONFIGS):
        yield bytes([number])
        yield json.dumps(config).encode()


def places(value):
    if isinstance(value, dict | list):
        for key in list(value) if isinstance(value, dict) else range(len(value)):
            yield value, key
            yield from places(value[key])


def edited(config, edits):
    config = copy.deepcopy(config)
    for kind, first, second in zip(*[iter(edits[:18])] * 3, strict=False):
        if found := list(places(config)):
            (holder, key), (other, at) = found[first % len(found)], found[second % len(found)]
            if kind % 3:
                new = VALUES[second % len(VALUES)] if kind % 3 == 1 else other[at]
                holder[key] = copy.deepcopy(new)
            else:
                del holder[key]
    return json.dumps(config).encode()


def exercise(data):
    if data[:1] and data[0] < len(CONFIGS):
        data = edited(CONFIGS[data[0]], data[1:])
    path = scratch("model.h5")
    with h5py.File(path, "w") as file:
        file.attrs.update(model_config=np.bytes_(data), keras_version="2.4.0")
        weights = file.create_group("model_weights")
        weights.attrs["layer_names"] = list(SHAPES)
        for name, shapes in SHAPES.items():
            group = weights.create_group(name)
            group.attrs["weight_names"] = names = [f"w{at}" for at in range(len(shapes))]
            group.update(zip(names, map(np.ones, shapes), strict=True))
    assert tfckpt.verify(path)
    with suppress(tfckpt.CheckpointError):
        tfckpt.port(path, scratch("new.npz"), to="torch", dry_run=True)
    tfckpt.architecture(path)
    tfckpt.port(path, scratch("new.keras"), to="keras3", dry_run=True)
