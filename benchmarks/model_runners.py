"""A case of the corpus as a call from arrays to arrays, on each runtime. For models.py.

usage: model_runners.py ours|theirs CASE    makes one call; nothing else is imported
"""

import json
import sys
from pathlib import Path

import numpy as np


def read_case(case):
    spec, arrays = json.loads((case / "run.json").read_text()), np.load(case / "run.npz")
    feeds = {name: arrays[key] for name, key in spec["feeds"].items()}
    return spec, {name: x.astype(object) if x.dtype.kind == "S" else x for name, x in feeds.items()}


def ours(case, engine="numpy"):
    import tfckpt

    spec, feeds = read_case(case)
    model = tfckpt.load_model(case / spec["model"], engine=engine)
    if spec["signature"]:
        signature = model.signatures[spec["signature"]]
        return lambda: [each.numpy() for each in signature(**feeds).values()]
    return lambda: [each.numpy() for each in model.run(spec["fetches"], feeds)]


def theirs(case):
    import tensorflow as tf

    spec, feeds = read_case(case)
    if not spec["signature"]:
        return their_session(tf.compat.v1, case, spec, feeds)
    model = tf.saved_model.load(str(case / spec["model"]))

    def call():
        tensors = {name: tf.constant(value) for name, value in feeds.items()}
        return [each.numpy() for each in model.signatures[spec["signature"]](**tensors).values()]

    return call


def their_session(v1, case, spec, feeds):
    """Only what the case needs is imported: TensorFlow no longer has every op of old graphs."""
    meta = v1.MetaGraphDef.FromString((case / spec["model"]).read_bytes())
    saver = meta.saver_def
    names = [*spec["fetches"], *feeds, saver.restore_op_name, saver.filename_tensor_name]
    needed = v1.graph_util.extract_sub_graph(meta.graph_def, [n.split(":")[0] for n in names])
    needed.versions.CopyFrom(meta.graph_def.versions)
    with v1.Graph().as_default():
        v1.import_graph_def(needed, name="")
        session = v1.Session()
    checkpoint = json.loads((case / "expected.json").read_text())["checkpoint"]
    session.run(saver.restore_op_name, {saver.filename_tensor_name: f"{case}/{checkpoint}"})
    return lambda: session.run(list(spec["fetches"]), feeds)


if __name__ == "__main__":
    {"ours": ours, "theirs": theirs}[sys.argv[1]](Path(sys.argv[2]))()
