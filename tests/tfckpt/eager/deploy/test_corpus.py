"""Other people's models as exports, against what TensorFlow computed from them."""

import json

import numpy as np
import pytest

import tfckpt
from support.checkpoints import case_names
from support.exports import TARGETS, exported_to
from tfckpt.eager.export.onnx.refusals import InexpressibleError

# These take files or serialized examples, and this op is the first that reads them.
CUT = {
    "frozen-kws-gru": "DecodeWav",
    "sm1-half-plus-two-pbtxt": "ParseExample",
    "sm1-taxi-feature-columns": "ParseExampleV2",
    "sm2-tfx-examples": "ParseExampleV2",
    "v1-sharded-half-plus-two": "ParseExample",
}
ONE_BATCH_SIZE = {"estimator-taxi-partitioned", "frozen-kws-gru", "frozen-mtcnn", "v1-td-gammon"}
ONE_BATCH_SIZE |= {"sm2-dtln-lstm-two-shards", "sm2-half-plus-two", "sm1-taxi-feature-columns"}
# These also go through TensorFlow in every run: state, partitions, tables and a TF1 loop.
QUICK = ("sm1-counter", "taxi-partitioned", "sm1-taxi-feature-columns", "tf1-lstm-sentiment")


def assert_near(found, expected):
    for value, wanted in zip(found, map(np.asarray, expected), strict=True):
        value = np.asarray(value)
        if wanted.dtype.kind == "f":
            tolerance = 1e-4 * max(abs(wanted).max(initial=0), 1e-3)
            np.testing.assert_allclose(value, wanted, rtol=1e-4, atol=tolerance, strict=True)
        else:
            assert value.tolist() == wanted.tolist()


def cases():
    for name in case_names("real", "models", having="run.json"):
        for to in TARGETS:
            is_quick = to == "onnx" or name.endswith(QUICK) or name == "absent"
            yield pytest.param(name, to, marks=() if is_quick else pytest.mark.slow)


@pytest.mark.parametrize(("name", "to"), list(cases()))
def test_matches_tensorflow(corpus, name, to, tmp_path, request):
    case, tf = corpus / name, None if to == "onnx" else request.getfixturevalue("tf")
    run, arrays = json.loads((case / "run.json").read_text()), np.load(case / "run.npz")
    model, signature = tfckpt.load_model(case / run["model"]), run["signature"]
    fetches, feeds = list(run["fetches"]), {name: arrays[key] for name, key in run["feeds"].items()}
    feeds = {name: x.astype(object) if x.dtype.kind == "S" else x for name, x in feeds.items()}
    options = {"signature": signature, "fetches": fetches}
    if to == "onnx" and case.name in CUT:
        with pytest.raises(InexpressibleError, match=CUT[case.name]) as caught:
            tfckpt.export(model, tmp_path / "whole.onnx", inputs=feeds, **options)
        cut = caught.value.inputs
        values = model.run(cut, feeds, signature=signature)
        feeds = dict(zip(cut, map(np.asarray, values), strict=True))

    with exported_to(tf, to, model, tmp_path, inputs=feeds, **options) as call:
        assert_near(call(feeds).values(), [arrays[key] for key in run["fetches"].values()])

        # The corpus has one batch. For another size, the executor stands in for TensorFlow.
        model.run(fetches, feeds, signature=signature)  # For the same state.
        twice = {name: np.concatenate([x, x[::-1]]) if x.ndim else x for name, x in feeds.items()}
        try:
            expected = model.run(fetches, twice, signature=signature)
        except tfckpt.CheckpointError:
            assert case.name in ONE_BATCH_SIZE
        else:
            assert_near(call(twice).values(), expected)


def test_a_keyword_spotter_cut_after_its_features_needs_no_example(corpus, tmp_path):
    case = corpus / "models" / "frozen-kws-gru"
    model, arrays = tfckpt.load_model(case / "GRU_S.pb"), np.load(case / "run.npz")
    [features] = model.run("Mfcc", {"wav_data": arrays["in0"].astype(object)})
    with exported_to(None, "onnx", model, tmp_path, inputs="Mfcc:0") as call:
        assert_near(call({"Mfcc:0": np.asarray(features)}).values(), [arrays["out0"]])
