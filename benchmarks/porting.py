"""Porting BERT-base to transformers: its time beside a plain convert, and its memory."""

import json
import subprocess
import sys
from collections.abc import Callable
from functools import partial

import numpy as np

import tfckpt
from harness import FOLDER, peak_megabytes, record
from workloads import FEED_FORWARD, HIDDEN, LAYERS, WORDS
from writing import SCRATCH, best_from_clean, clear

SOURCE = FOLDER / "bert"
COMMAND = [sys.executable, "-m", "tfckpt_cli"]


def original_shapes() -> dict[str, tuple[int, ...]]:
    tables = {"word": WORDS, "position": 512, "token_type": 2}
    shapes = {f"bert/embeddings/{kind}_embeddings": (n, HIDDEN) for kind, n in tables.items()}
    kernels, norms = {"bert/pooler/dense": (HIDDEN, HIDDEN)}, ["bert/embeddings"]
    for layer in (f"bert/encoder/layer_{number}" for number in range(LAYERS)):
        for part in ("self/query", "self/key", "self/value", "output/dense"):
            kernels[f"{layer}/attention/{part}"] = (HIDDEN, HIDDEN)
        kernels[f"{layer}/intermediate/dense"] = (HIDDEN, FEED_FORWARD)
        kernels[f"{layer}/output/dense"] = (FEED_FORWARD, HIDDEN)
        norms += f"{layer}/attention/output", f"{layer}/output"
    for scope, shape in kernels.items():
        shapes |= {f"{scope}/kernel": shape, f"{scope}/bias": shape[1:]}
    return shapes | {
        f"{n}/LayerNorm/{role}": (HIDDEN,) for n in norms for role in ("gamma", "beta")
    }


def write_source() -> None:
    random = np.random.default_rng(0).random
    values = {name: random(shape, np.float32) for name, shape in original_shapes().items()}
    tfckpt.save(SOURCE / "bert_model.ckpt", values)
    (SOURCE / "bert_config.json").write_text(json.dumps({"num_attention_heads": 12}))
    words = ["[UNK]", *(f"word{number}" for number in range(1, WORDS))]
    (SOURCE / "vocab.txt").write_text("\n".join(words))


def runner(*words: object) -> Callable[[], object]:
    return partial(subprocess.run, [*COMMAND, *map(str, words)], check=True, capture_output=True)


def main() -> None:
    if not (SOURCE / "vocab.txt").exists():
        write_source()
    port = ["port", SOURCE, SCRATCH / "bert", "--to=transformers"]
    convert = ["convert", SOURCE, SCRATCH / "bert.safetensors"]
    for label, flags in (("", []), (", unsynced", ["--no-sync"])):
        ported, converted = best_from_clean(runner(*port, *flags), runner(*convert, *flags))
        note = f"{ported:.2f} s against {converted:.2f} s"
        record(f"port BERT-base{label}", ported / converted, "x convert", at_most=1.5, note=note)
    clear()
    record("port BERT-base, memory", peak_megabytes([*COMMAND, *port]), "MB", at_most=400)
    clear()


if __name__ == "__main__":
    main()
