"""ALBERT, ELECTRA, T5, Model Garden's BERT and `tf_model.h5`, against their own forward passes."""

import io
import json
import os
import subprocess
import sys
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

import tfckpt
from support import ported_models as models
from support.ported_models import HEADS, assert_close, load_cleanly, run_and_save

IDS = np.array([[2, 7, 23, 11, 3, 9, 3], [2, 5, 6, 3, 17, 18, 3]])
TYPES = np.array([[0] * 5 + [1] * 2, [0] * 4 + [1] * 3])


def sentence_pieces(path, size, **options):
    trainer = pytest.importorskip("sentencepiece").SentencePieceTrainer
    lines, model = ["the cat sat on the mat", "a dog met the cat at home"] * 9, io.BytesIO()
    trainer.train(sentence_iterator=iter(lines), model_writer=model, vocab_size=size, **options)
    path.write_bytes(model.getvalue())
    return sys.modules["sentencepiece"].SentencePieceProcessor(model_proto=model.getvalue())


@pytest.mark.parametrize(
    ("family", "config"),
    [(models.Albert, {"num_hidden_layers": 3, "hidden_act": "gelu"}), (models.Electra, {})],
)
def test_encoders(tf, torch, transformers, tmp_path, family, config):
    expected = run_and_save(tf, tmp_path / "model.ckpt-best", lambda: family(tf)(IDS, TYPES))
    name = f"{family.__name__.lower()}_config.json"
    (tmp_path / name).write_text(json.dumps(config | {"num_attention_heads": HEADS}))
    tfckpt.port(tmp_path, tmp_path / "out", to="transformers")
    model = load_cleanly(transformers, "AutoModelForPreTraining", tmp_path / "out")
    found = model(torch.tensor(IDS), token_type_ids=torch.tensor(TYPES))
    for name, value in expected.items():
        assert_close(found[name], value)


@pytest.mark.parametrize(("gated", "dtype"), [(False, "float32"), (True, ml_dtypes.bfloat16)])
def test_t5(torch, transformers, tmp_path, gated, dtype):
    original = models.T5(gated, dtype)
    expected = original(IDS, IDS[:, :4])
    slots = {"shared/embedding_slot_vr": np.ones(models.WORDS, "float32"), "global_step": 9}
    tfckpt.save(tmp_path / "model.ckpt-9", original.weights | slots, partitions={"*/kernel": 2})
    ids = {"pad_id": 0, "eos_id": 1, "unk_id": 2, "bos_id": -1}
    pieces = sentence_pieces(tmp_path / "sentencepiece.model", 20, **ids)
    tfckpt.port(tmp_path, out := tmp_path / "out", to="transformers")
    model = load_cleanly(transformers, "AutoModelForSeq2SeqLM", out, dtype=torch.float32)
    found = model(torch.tensor(IDS), decoder_input_ids=torch.tensor(IDS[:, :4]))
    assert_close(found.logits, expected)
    tokenizer = transformers.AutoTokenizer.from_pretrained(out)
    assert tokenizer("the dog sat").input_ids == [*pieces.encode("the dog sat"), 1]


def test_a_model_garden_bert(corpus, torch, transformers, tmp_path):
    case = corpus / "real" / "sm2-bert-attention"
    arrays = np.load(case / "run.npz")
    tfckpt.port(case, tmp_path, to="transformers")
    ids, mask, types = (torch.tensor(arrays[f"in{number}"]) for number in range(3))
    found = load_cleanly(transformers, "AutoModel", tmp_path)(ids, mask, types)
    expected = {arrays[name].ndim: arrays[name] for name in ("out0", "out1")}
    assert_close(found.last_hidden_state[mask > 0], expected[3][mask > 0])
    assert_close(found.pooler_output, expected[2])


def written_by_transformers_4(folder, *names):
    if not (packages := os.environ.get("TFCKPT_TRANSFORMERS_4")):
        pytest.skip("needs transformers 4, in the folder that TFCKPT_TRANSFORMERS_4 names")
    script = Path(__file__).with_name("transformers4") / "write_models.py"
    environment = os.environ | {"PYTHONPATH": packages, "USE_TORCH": "0", "HF_HUB_OFFLINE": "1"}
    subprocess.run([sys.executable, script, folder, *names], env=environment, check=True)
    return sorted(path.parent for path in folder.glob("*/run.npz"))


def assert_computes_the_same(torch, transformers, folder):
    tfckpt.port(folder, folder / "out", to="transformers")
    model = getattr(transformers, folder.name).from_pretrained(folder / "out").eval()
    arrays = np.load(folder / "run.npz")
    inputs = {name: torch.tensor(arrays[name]) for name in arrays if not name.startswith("out_")}
    found = model(**{name: x if x.is_floating_point() else x.long() for name, x in inputs.items()})
    shared = [name for name in found if f"out_{name}" in arrays]
    assert shared
    for name in shared:
        np.testing.assert_allclose(
            found[name].detach(), arrays[f"out_{name}"], 1e-4, 1e-4, err_msg=f"{folder.name} {name}"
        )


def test_tf_model_h5(tf, torch, transformers, tmp_path):
    names = ["BertForMaskedLM", "DistilBertForSequenceClassification", "GPT2LMHeadModel"]
    names += ["T5ForConditionalGeneration", "ViTForImageClassification", "SwiftFormerModel"]
    folders = written_by_transformers_4(tmp_path, *names)
    assert len(folders) == len(names)
    for folder in folders:
        assert_computes_the_same(torch, transformers, folder)


@pytest.mark.slow
def test_tf_model_h5_of_every_class(tf, torch, transformers, tmp_path):
    for folder in written_by_transformers_4(tmp_path):
        if hasattr(transformers, folder.name):
            try:
                assert_computes_the_same(torch, transformers, folder)
            except tfckpt.UnsupportedError as error:
                assert "computes something else" in str(error)


def test_an_unknown_family_is_told_of_the_checkpoint(samples, tmp_path):
    with pytest.raises(tfckpt.UnsupportedError, match="are not those of BERT") as error:
        tfckpt.port(samples / "v2", tmp_path, to="transformers")
    assert ".toml, line" not in str(error.value)
