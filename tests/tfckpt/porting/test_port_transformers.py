"""BERT and GPT-2, in transformers, against their forward passes in TensorFlow."""

import json
import shutil
import subprocess
import sys

import numpy as np
import pytest

import tfckpt
from support import ported_models as models
from support.ported_models import HEADS, assert_close, load_cleanly, run_and_save

IDS = np.array([[2, 7, 23, 11, 3, 9, 3], [2, 5, 6, 3, 17, 18, 3]])
TYPES = np.array([[0] * 5 + [1] * 2, [0] * 4 + [1] * 3])
TOKENS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "the", "cat", "##s", "é", "\u2028"]
TOKENS += [f"[unused{number}]" for number in range(models.WORDS - len(TOKENS))]
BERT_CONFIG = {"hidden_act": "gelu", "hidden_size": models.WIDTH, "num_attention_heads": HEADS}


def save_bert(tf, folder, head):
    def build():
        outputs = models.Bert(tf)(IDS, TYPES, head)
        for variable in tf.compat.v1.trainable_variables()[::6]:
            for slot in ("adam_m", "adam_v"):
                tf.compat.v1.get_variable(f"{variable.op.name}/{slot}", variable.shape)
        tf.compat.v1.train.get_or_create_global_step()
        return outputs

    expected = run_and_save(tf, folder / "bert_model.ckpt", build)
    (folder / "bert_config.json").write_text(json.dumps(BERT_CONFIG, indent=1))
    (folder / "vocab.txt").write_bytes("\n".join(TOKENS).encode())
    return expected


@pytest.fixture(scope="module")
def pretrained(tf, tmp_path_factory):
    folder = tmp_path_factory.mktemp("bert")
    save_bert(tf, folder, "pretraining")
    return folder


@pytest.fixture
def bert(pretrained, tmp_path):
    return shutil.copytree(pretrained, tmp_path / "bert")


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.mark.parametrize(
    ("head", "auto_class", "settings"),
    [
        ("pretraining", "AutoModelForPreTraining", {}),
        ("words", "AutoModelForMaskedLM", {}),
        ("classifier", "AutoModelForSequenceClassification", {}),
        ("squad", "AutoModelForQuestionAnswering", {}),
        ("none", "AutoModel", {}),
        (
            "tokens",
            "AutoModelForTokenClassification",
            {"architectures": "BertForTokenClassification"},
        ),
    ],
)
def test_bert_computes_the_same(tf, torch, transformers, tmp_path, head, auto_class, settings):
    expected = save_bert(tf, tmp_path, head)
    report = tfckpt.port(tmp_path, tmp_path / "out", to="transformers", settings=settings)
    model = load_cleanly(transformers, auto_class, tmp_path / "out")
    found = model(torch.tensor(IDS), token_type_ids=torch.tensor(TYPES))
    for name, value in expected.items():
        assert_close(found[name], value)
    assert model.config.hidden_act == "gelu_new"
    assert auto_class in report.modules[type(model).__name__]
    used = [key for tensor in report.tensors for key in tensor.sources]
    assert sorted([*used, *report.dropped]) == sorted(tfckpt.load_checkpoint(report.source))


def test_gpt2_computes_the_same_and_tokenizes(tf, torch, transformers, tmp_path):
    expected = run_and_save(tf, tmp_path / "model.ckpt", lambda: models.Gpt2(tf)(IDS))
    sizes = {"n_vocab": models.WORDS, "n_ctx": models.POSITIONS, "n_embd": models.WIDTH}
    (tmp_path / "hparams.json").write_text(json.dumps(sizes | {"n_head": HEADS, "n_layer": 2}))
    tokens = [*"abcdefghijklmnopqrst", "Ġ", "at", "Ġc", "<|endoftext|>"]
    (tmp_path / "encoder.json").write_text(json.dumps({t: n for n, t in enumerate(tokens)}))
    (tmp_path / "vocab.bpe").write_bytes("#version: 0.2\r\na t\r\nĠ c\r\n\r\n".encode("utf-8-sig"))
    tfckpt.port(tmp_path, tmp_path / "out", to="transformers")
    model = load_cleanly(transformers, "AutoModelForCausalLM", tmp_path / "out")
    assert_close(model(torch.tensor(IDS)).logits, expected)
    tokenizer = transformers.AutoTokenizer.from_pretrained(tmp_path / "out")
    assert tokenizer("a cat").input_ids == [0, 22, 21]
    assert model.config.eos_token_id == tokenizer.eos_token_id == 23


def test_the_real_tiny_bert_ports(corpus, transformers, cli, tmp_path):
    arguments = "port", corpus / "real/tf1-bert-tiny", tmp_path / "out", "--to", "transformers"
    refused = cli(*arguments, "--set", "num_attention_heads=2")
    assert refused.exit_code == 2
    assert "graph has 4 attention heads" in refused.stderr
    assert not (tmp_path / "out").exists()
    ported = cli(*arguments)
    assert "92 tensors (optimizer state)" in ported.stdout
    model = load_cleanly(transformers, "AutoModelForPreTraining", tmp_path / "out")
    assert model.config.num_attention_heads == 4


@pytest.mark.parametrize(
    ("first_word", "settings", "expected"),
    [
        ("the", {}, [5, 6, 7]),
        ("The", {}, [5, 1]),
        ("the", {"do_lower_case": False}, [1, 1]),
    ],
)
def test_the_vocabulary_tells_the_case(transformers, bert, first_word, settings, expected):
    (bert / "vocab.txt").write_bytes("\n".join([*TOKENS[:5], first_word, *TOKENS[6:]]).encode())
    report = tfckpt.port(bert, bert / "out", to="transformers", settings=settings)
    tokenizer = transformers.AutoTokenizer.from_pretrained(bert / "out")
    assert tokenizer("The Cats").input_ids == [2, *expected, 3]
    assert tokenizer.convert_tokens_to_ids(TOKENS[-1]) == len(TOKENS) - 1
    assert any("do_lower_case" in note for note in report.notes) == (not settings)


@pytest.mark.parametrize("line_end", ["\r\n", "\r"])
def test_files_saved_by_other_editors_give_the_same_folder(bert, tmp_path, line_end):
    tfckpt.port(bert, tmp_path / "clean", to="transformers")
    for file in (bert / "bert_config.json", bert / "vocab.txt"):
        text = file.read_bytes().decode() + "\n\n"
        file.write_bytes(text.replace("\n", line_end).encode("utf-8-sig"))
    tfckpt.port(bert, tmp_path / "edited", to="transformers")
    assert contents(tmp_path / "edited") == contents(tmp_path / "clean")


def test_config_and_vocabulary_may_lie_elsewhere_and_names_in_a_scope(bert, tmp_path):
    tfckpt.port(bert, tmp_path / "plain", to="transformers")
    tfckpt.convert(bert, tmp_path / "tuned/model.ckpt", rename={"^": "module/"})
    config = bert / "bert_config.json"
    tfckpt.port(tmp_path / "tuned", tmp_path / "scoped", to="transformers", config=config)
    assert contents(tmp_path / "scoped") == contents(tmp_path / "plain")


@pytest.mark.parametrize(
    ("file", "text", "message"),
    [
        ("bert_config.json", '{"hidden_size": 768}', "hidden_size is 768, but .* make it 12"),
        ("bert_config.json", '{"num_attention_heads": 5}', "must divide the model's width"),
        ("bert_config.json", '{"num_attention_heads": "3"}', "must be a whole number"),
        ("bert_config.json", "{}", "bert_config.json has no num_attention_heads"),
        ("bert_config.json", '{"a": 1,\n}', "not valid JSON.*line 2"),
        ("bert_config.json", "[]", "one JSON object"),
        ("bert_config.json", '{"hidden_act": "gleu", "num_attention_heads": 3}', "one of gelu"),
        ("vocab.txt", "", "no vocabulary of BERT's"),
        ("vocab.txt", "[UNK]\n" * 25, "25 tokens, but the checkpoint has embeddings for 24"),
    ],
)
def test_files_that_do_not_fit_are_refused(bert, file, text, message):
    (bert / file).write_text(text)
    with pytest.raises(tfckpt.InvalidArgumentError, match=message):
        tfckpt.port(bert, bert / "out", to="transformers")
    assert not (bert / "out").exists()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"crf/transitions": np.eye(3)}, r"not accounted for[\s\S]*'crf/transitions' \[3, 3\]"),
        ({"bert/encoder/layer_0/adapter/bias": np.ones(3)}, "no place for .*adapter/bias"),
        ({"bert/encoder/layer_1/output/dense/bias": None}, "nothing for .*layer.1.output.dense"),
        ({"bert/pooler/dense/bias": np.ones(5)}, r"pooler/dense/bias.* \[5\].*\[12\] belong"),
        ({"bert/embeddings/word_embeddings": None}, "are not those of BERT"),
    ],
)
def test_a_checkpoint_that_transformers_would_not_load_is_refused(bert, changes, message):
    tensors = tfckpt.load(bert, exclude="*/adam_?") | changes
    tfckpt.save(bert / "bert_model.ckpt", {k: v for k, v in tensors.items() if v is not None})
    with pytest.raises(tfckpt.UnsupportedError, match=message):
        tfckpt.port(bert, bert / "out", to="transformers")


def test_a_config_cannot_bring_code_along_and_settings_are_checked(bert):
    (bert / "bert_config.json").write_text(json.dumps(BERT_CONFIG | {"auto_map": {"a": "b.c"}}))
    tfckpt.port(bert, bert / "out", to="transformers", settings={"hidden_act": "gelu"})
    config = json.loads((bert / "out/config.json").read_text())
    assert "auto_map" not in config
    assert config["hidden_act"] == "gelu"
    with pytest.raises(tfckpt.InvalidArgumentError, match="Did you mean 'num_attention_heads'"):
        tfckpt.port(bert, bert / "new", to="transformers", settings={"num_atention_heads": 3})


def test_a_folder_is_replaced_only_by_force_and_only_whole(bert, tmp_path):
    out = tmp_path / "out"
    out.mkdir()
    (out / "config.json").write_text("old")
    with pytest.raises(tfckpt.AlreadyExistsError, match=r"config\.json"):
        tfckpt.port(bert, out, to="transformers")
    tfckpt.port(bert, out, to="transformers", force=True)
    before, data = contents(out), next(bert.glob("*.data-*"))
    assert before.keys() == {
        "config.json",
        "model.safetensors",
        "tokenizer_config.json",
        "vocab.txt",
    }
    data.write_bytes(bytes(data.stat().st_size))
    with pytest.raises(tfckpt.DataLossError):
        tfckpt.port(bert, out, to="transformers", force=True, settings={"num_attention_heads": 1})
    assert contents(out) == before


def test_urls_and_archives_serve_as_folders(bert, tmp_path):
    import fsspec

    tfckpt.port(bert, tmp_path / "local", to="transformers")
    archive = shutil.make_archive(tmp_path / "download", "zip", tmp_path, "bert")
    done, store = [], fsspec.filesystem("memory")
    folder = f"memory://{tmp_path.name}/out"
    tfckpt.port(archive, folder, to="transformers", progress=lambda *state: done.append(state))
    found = {path.rpartition("/")[2]: store.cat(path) for path in store.find(folder)}
    assert found == contents(tmp_path / "local")
    assert done[-1][0] == done[-1][1] > 0


def test_porting_imports_no_framework(bert):
    program = (
        "import sys, tfckpt; tfckpt.port(*sys.argv[1:], to='transformers');"
        "print({'torch', 'transformers', 'tensorflow', 'tfckpt.eager'} & sys.modules.keys())"
    )
    printed = subprocess.check_output(
        [sys.executable, "-c", program, bert, bert / "out"], text=True
    )
    assert printed.strip() == "set()"
