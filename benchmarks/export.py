"""Exports to ONNX beside tf2onnx (pip install tf2onnx), and the engine beside TensorFlow.

usage: export.py [files] [engine]    by default both

The models are those of models.py that tf2onnx converts and gets right.
"""

import shutil
import statistics
import subprocess
import sys
from functools import partial

import numpy as np
import onnxruntime

import harness
import model_runners
import models

SCRATCH = harness.FOLDER / "scratch" / "export"
REAL = ["sm1-cifar-cnn", "sm2-bert-attention", "sm2-kws-ds-cnn"]
LSTM = models.CORPUS / "tf1-lstm-sentiment"


def seconds_of(*words, rounds):
    command = partial(
        subprocess.run, [sys.executable, "-m", *map(str, words)], check=True, capture_output=True
    )
    return harness.best_seconds(command, rounds=rounds)[0]


def call_of(path, feeds):
    session = onnxruntime.InferenceSession(path)
    names = sorted(each.name for each in session.get_outputs())
    # tf2onnx names an input after its tensor, which can differ in case from the signature's key.
    inputs = {each.name.lower(): each.name for each in session.get_inputs()}
    return partial(session.run, names, {inputs[key.lower()]: feeds[key] for key in feeds})


def files():
    cases = [*map(models.image_case, models.IMAGE_MODELS), *(models.CORPUS / n for n in REAL)]
    ours, theirs, ratios = SCRATCH / "ours.onnx", SCRATCH / "theirs.onnx", []
    for case in cases:
        spec, feeds = model_runners.read_case(case)
        model, signature, is_timed = (
            case / spec["model"],
            spec["signature"],
            case.name == "ResNet50",
        )
        words = "tfckpt_cli", "export", model, ours, "-s", signature, "--no-check", "--force"
        mine = seconds_of(*words, rounds=3 if is_timed else 1)
        words = "tf2onnx.convert", "--saved-model", model, "--signature_def", signature
        peer = seconds_of(*words, "--opset", 18, "--output", theirs, rounds=2 if is_timed else 1)
        if is_timed:
            harness.record_speed("export ResNet50, unchecked", mine, peer, "tf2onnx", at_least=5)
        calls = call_of(ours, feeds), call_of(theirs, feeds)
        for found, expected in zip(*(call() for call in calls), strict=True):
            np.testing.assert_allclose(found, expected, atol=1e-3 * abs(expected).max())
        ratios.append(models.warm_ratio(case.name, *calls, 20))
    harness.record(
        "run our ONNX files",
        statistics.geometric_mean(ratios),
        "x the time of tf2onnx's",
        at_most=1.05,
        note=f"the geometric mean of {len(ratios)} models, on onnxruntime",
    )


def engine():
    for case in (*map(models.image_case, models.IMAGE_MODELS), LSTM):
        ours, theirs = model_runners.ours(case, "onnxruntime"), model_runners.theirs(case)
        ratio = models.warm_ratio(case.name, ours, theirs, 10)
        harness.record(f"{case.name} on the engine", 1 / ratio, "x TensorFlow", at_least=1)


if __name__ == "__main__":
    SCRATCH.mkdir(parents=True, exist_ok=True)
    try:
        for part in sys.argv[1:] or ["files", "engine"]:
            {"files": files, "engine": engine}[part]()
    finally:
        shutil.rmtree(SCRATCH)
