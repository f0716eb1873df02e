"""Write the six benchmark checkpoints (about 3 GB) with TensorFlow, unless they are there."""

import os
from pathlib import Path

import numpy as np

from harness import FOLDER

HIDDEN, FEED_FORWARD, WORDS, LAYERS = 768, 3072, 30522, 12


def bert_shapes() -> dict[str, tuple[int, ...]]:
    shapes = {"embeddings/words": (WORDS, HIDDEN)}
    for layer in range(LAYERS):
        kernels = [(f"attention/{p}", HIDDEN, HIDDEN) for p in ("query", "key", "value", "output")]
        kernels += [("intermediate", HIDDEN, FEED_FORWARD), ("output", FEED_FORWARD, HIDDEN)]
        for scope, inputs, outputs in kernels:
            shapes[f"layer_{layer}/{scope}/kernel"] = (inputs, outputs)
            shapes[f"layer_{layer}/{scope}/bias"] = (outputs,)
    return shapes


def contents(workload: str) -> list[tuple[str, str, np.ndarray]]:
    """Each stored slice: its name, TensorFlow's text for its place, and its value."""
    if workload == "strings":
        words = np.array([f"token-{n}".encode() for n in range(1_000_000)], object)
        return [("keys", "", words), ("values", "", np.arange(len(words)))]
    bert = bert_shapes().items()
    slices = {
        "dense": [(n + slot, "", s) for slot in ("", "/adam_m", "/adam_v") for n, s in bert],
        "v1": [(name, "", shape) for name, shape in bert],
        "rows": [
            ("embedding", f"4000000 64 {n * 125_000},125000:-", (125_000, 64)) for n in range(32)
        ],
        "columns": [("softmax", f"16384 4096 -:{n * 256},256", (16384, 256)) for n in range(16)],
        "many": [(f"tower_{n // 100}/unit_{n % 100}/weight", "", (4, 4)) for n in range(100_000)],
    }[workload]
    random = np.random.default_rng(0).random
    return [(name, place, random(shape, np.float32)) for name, place, shape in slices]


def path(workload: str) -> str:
    """The checkpoint of `dense`, `rows`, `columns`, `many`, `strings` or `v1`."""
    target = str(FOLDER / workload)
    if not (Path(target).exists() or Path(f"{target}.index").exists()):
        write(workload, target)
        os.sync()
    return target


def write(workload: str, target: str) -> None:
    import tensorflow as tf

    FOLDER.mkdir(parents=True, exist_ok=True)
    slices = contents(workload)
    if workload == "v1":
        names, places, values = zip(*slices, strict=True)
        tf.raw_ops.SaveSlices(
            filename=target, tensor_names=names, shapes_and_slices=places, data=values
        )
        return
    parts = [f"{target}_part{n}" for n in range(4 if workload == "rows" else 1)]
    for n, part in enumerate(parts):
        names, places, values = zip(*slices[n :: len(parts)], strict=True)
        tf.raw_ops.SaveV2(prefix=part, tensor_names=names, shape_and_slices=places, tensors=values)
    tf.raw_ops.MergeV2Checkpoints(
        checkpoint_prefixes=parts, destination_prefix=target, delete_old_dirs=False
    )


if __name__ == "__main__":
    for name in ("dense", "rows", "columns", "many", "strings", "v1"):
        print(path(name))
