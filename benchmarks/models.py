"""Running models, beside TensorFlow: the real cases of the corpus, and three large image models.

usage: models.py [start] [calls] [images]    by default all three

The corpus is in ../shared/corpus/real, or where TFCKPT_CORPUS says.
"""

import json
import os
import statistics
import subprocess
import sys
import time
from pathlib import Path

import numpy as np

import harness
import model_runners

ROOT = Path(__file__).resolve().parents[1]
CORPUS = Path(os.environ.get("TFCKPT_CORPUS", ROOT.parent / "shared" / "corpus" / "real"))
CASES = sorted(found.parent for found in CORPUS.glob("*/run.json"))
IMAGE_MODELS = {"ResNet50": 1.6, "MobileNetV2": 4, "EfficientNetB0": 4}  # And the target of each.
# Idle threads of one library spin for a while, and would take the cores from the other.
PAUSE = 0.1


def first_outputs():
    """From the start of a process to the first output."""
    gains = []
    for case in CASES:

        def start(runner, case=case):
            command = [sys.executable, model_runners.__file__, runner, case]
            return lambda: subprocess.run(command, check=True, capture_output=True)

        [ours] = harness.best_seconds(start("ours"), rounds=3)
        [theirs] = harness.best_seconds(start("theirs"), rounds=1)
        print(f"     {case.name}: {ours:.2f} s against {theirs:.2f} s", flush=True)
        gains.append(theirs / ours)
    gain = statistics.geometric_mean(gains)
    harness.record("start to first output", gain, "x as fast as TensorFlow", at_least=12)


def warm_ratio(name, ours, theirs, calls):
    """Our time over TensorFlow's, each the best of several warm calls, taking turns."""
    seconds = {ours: [], theirs: []}
    for _ in range(3):
        for call, times in seconds.items():
            time.sleep(PAUSE)
            call()
            times += harness.best_seconds(call, rounds=calls)
    our_best, their_best = map(min, seconds.values())
    print(f"     {name}: {our_best * 1e3:.2f} ms against {their_best * 1e3:.2f} ms", flush=True)
    return our_best / their_best


def repeated_calls():
    ratios = {
        case.name: warm_ratio(case.name, model_runners.ours(case), model_runners.theirs(case), 20)
        for case in CASES
    }
    mean, worst = statistics.geometric_mean(ratios.values()), max(ratios, key=ratios.get)
    unit = "x as fast as TensorFlow"
    harness.record("repeated calls", 1 / mean, unit, at_least=1 / 1.5)
    harness.record("the slowest model", 1 / ratios[worst], unit, at_least=1 / 4, note=worst)


def image_case(name):
    """A model of keras.applications with random weights, exported once as a case."""
    case = harness.FOLDER / "models" / name
    if not (case / "run.json").exists():
        import keras

        keras.utils.set_random_seed(0)
        model = getattr(keras.applications, name)(weights=None, classifier_activation=None)
        image = np.random.default_rng(0).uniform(0, 255, (2, 224, 224, 3)).astype("float32")
        # With their initial statistics, the batch norms would let the signal die out.
        for layer in model.layers:
            if isinstance(layer, keras.layers.BatchNormalization):
                layer.momentum = 0.0
        model(image, training=True)
        spec = keras.InputSpec(shape=(None, 224, 224, 3), dtype="float32", name="image")
        model.export(case, input_signature=[spec], verbose=False)
        np.savez(case / "run.npz", image=image[:1])
        run = {"model": ".", "signature": "serving_default", "feeds": {"image": "image"}}
        (case / "run.json").write_text(json.dumps(run))
    return case


def image_models():
    for name, target in IMAGE_MODELS.items():
        case = image_case(name)
        ours, theirs = model_runners.ours(case), model_runners.theirs(case)
        [found], [expected] = ours(), theirs()
        np.testing.assert_allclose(found, expected, atol=1e-4 * np.abs(expected).max(), rtol=1e-4)
        ratio = warm_ratio(name, ours, theirs, 4)
        harness.record(f"{name}, one image", ratio, "x TensorFlow's time", at_most=target)


if __name__ == "__main__":
    parts = {"start": first_outputs, "calls": repeated_calls, "images": image_models}
    for part in sys.argv[1:] or parts:
        if CASES or part == "images":
            parts[part]()
        else:
            print(f"skipped {part}: there are no cases in {CORPUS}")
