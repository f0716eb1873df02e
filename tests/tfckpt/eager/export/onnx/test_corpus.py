"""Other people's models, against what TensorFlow computed from them."""

import json

import numpy as np
import pytest

import tfckpt
from support.checkpoints import case_names
from support.onnx_runs import run_translation, translated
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


def assert_near(found, expected):
    for value, wanted in zip(found, map(np.asarray, expected), strict=True):
        if wanted.dtype.kind == "f":
            tolerance = 1e-4 * max(abs(wanted).max(initial=0), 1e-3)
            np.testing.assert_allclose(value, wanted, rtol=1e-4, atol=tolerance, strict=True)
        else:
            assert value.tolist() == wanted.tolist()


@pytest.mark.parametrize("name", case_names("real", "models", having="run.json"))
def test_matches_tensorflow(corpus, name):
    case = corpus / name
    run, arrays = json.loads((case / "run.json").read_text()), np.load(case / "run.npz")
    model, signature = tfckpt.load_model(case / run["model"]), run["signature"]
    fetches, feeds = list(run["fetches"]), {name: arrays[key] for name, key in run["feeds"].items()}
    feeds = {name: x.astype(object) if x.dtype.kind == "S" else x for name, x in feeds.items()}
    if case.name in CUT:
        with pytest.raises(InexpressibleError, match=CUT[case.name]) as caught:
            translated(model, fetches, feeds, signature)
        cut = caught.value.inputs
        feeds = dict(
            zip(cut, map(np.asarray, model.run(cut, feeds, signature=signature)), strict=True)
        )

    translation = translated(model, fetches, feeds, signature)
    assert_near(
        run_translation(translation, feeds), [arrays[key] for key in run["fetches"].values()]
    )

    # The corpus has one batch. For another size, the executor stands in for TensorFlow.
    doubled = {name: np.concatenate([x, x[::-1]]) if x.ndim else x for name, x in feeds.items()}
    try:
        expected = model.run(fetches, doubled, signature=signature)
    except tfckpt.CheckpointError:
        assert case.name in ONE_BATCH_SIZE
    else:
        assert_near(run_translation(translation, doubled), expected)
