"""Google's original BERT, with the head for pretraining, classifying or SQuAD."""

import re
from typing import Any, NamedTuple

from tfckpt.porting import spelling
from tfckpt.porting.ledger import Plan
from tfckpt.porting.rules.apply import apply_rules
from tfckpt.porting.rules.parse import shipped_rules
from tfckpt.porting.text_files import encode_json, encode_lines, read_json_object, read_lines
from tfckpt.porting.to_transformers import folder
from tfckpt.porting.to_transformers.folder import Config
from tfckpt_formats.core.boxes import Shape
from tfckpt_formats.errors import InvalidArgumentError, suggest

LANDMARK = "bert/embeddings/word_embeddings"

_POOLER, _WORDS, _SENTENCES = "bert.pooler.", "cls.predictions.", "cls.seq_relationship."
_CLASSIFIER, _SQUAD = "classifier.", "qa_outputs."
_PARTS = (_POOLER, _WORDS, _SENTENCES, _CLASSIFIER, _SQUAD)


class _Architecture(NamedTuple):
    auto_class: str
    parts: set[str]


# The first whose parts are all there is chosen.
_ARCHITECTURES = {
    "BertForQuestionAnswering": _Architecture("AutoModelForQuestionAnswering", {_SQUAD}),
    "BertForSequenceClassification": _Architecture(
        "AutoModelForSequenceClassification", {_POOLER, _CLASSIFIER}
    ),
    "BertForTokenClassification": _Architecture("AutoModelForTokenClassification", {_CLASSIFIER}),
    "BertForPreTraining": _Architecture("AutoModelForPreTraining", {_POOLER, _WORDS, _SENTENCES}),
    "BertForMaskedLM": _Architecture("AutoModelForMaskedLM", {_WORDS}),
    "BertForNextSentencePrediction": _Architecture(
        "AutoModelForNextSentencePrediction", {_POOLER, _SENTENCES}
    ),
    "BertModel": _Architecture("AutoModel", {_POOLER}),
}
_SETTINGS = ("num_attention_heads", "do_lower_case", "architectures", "id2label", "hidden_act")
_CAPITALISED_WORD = re.compile(r"^(?![\[<]).*[A-Z]", re.MULTILINE)  # Not [CLS] or <S>.
_CARRIED = {
    "layer_norm_eps": float,
    "hidden_dropout_prob": float,
    "attention_probs_dropout_prob": float,
    "classifier_dropout": float,
    "initializer_range": float,
    "pad_token_id": int,
    "problem_type": str,
}


def port(plan: Plan, config: Config, scope: str) -> None:
    config.load(("bert_config.json", "config.json"), {})
    if any(key.startswith(f"{scope}bert/") for key in plan.waiting):
        apply_rules(shipped_rules("bert"), plan, folder.unscoped(plan, scope))
    plan.require_complete(folder.way_out())
    architecture = _choose_architecture(plan, config)
    sizes = _measure(plan)
    config.require_known([*_SETTINGS, *_CARRIED, *sizes])
    folder.require_exactly(plan, _shapes(architecture, sizes), architecture)
    config.require_agrees(sizes)
    heads = config.head_count(
        "num_attention_heads", sizes["hidden_size"], plan.checkpoint.path, "bert_config.json"
    )
    values = {"model_type": "bert", **sizes, "num_attention_heads": heads}
    values |= {"hidden_act": config.activation("hidden_act", "gelu"), "layer_norm_eps": 1e-12}
    values |= config.given(_CARRIED)
    if values["hidden_act"] == "gelu" and "hidden_act" not in config.settings:
        values["hidden_act"] = "gelu_new"  # What Google calls gelu is the tanh approximation.
    if "num_labels" in sizes:
        values |= _labels(config, sizes["num_labels"])
    if architecture == "BertModel":
        plan.ported = {name.removeprefix("bert."): each for name, each in plan.ported.items()}
    _add_tokenizer(plan, config, sizes)
    folder.add_config(plan, architecture, _ARCHITECTURES[architecture].auto_class, values)


def _choose_architecture(plan: Plan, config: Config) -> str:
    """Choose by the heads that are there, and drop the parts that the choice has no use for."""
    present = {part for part in _PARTS if any(name.startswith(part) for name in plan.ported)}
    fitting = [name for name, each in _ARCHITECTURES.items() if each.parts <= present]
    chosen = config.settings.get("architectures", (fitting or ["BertModel"])[0])
    chosen = str(chosen[0] if isinstance(chosen, list) and chosen else chosen)
    if chosen not in _ARCHITECTURES:
        hint = suggest(chosen, _ARCHITECTURES) or f" Choose from {', '.join(_ARCHITECTURES)}."
        raise spelling.bad_setting(f"there is no architecture {chosen!r}.{hint}")
    unused = tuple(present - _ARCHITECTURES[chosen].parts)
    for name in [name for name in plan.ported if name.startswith(unused)]:
        plan.withdraw(name, f"not part of {chosen}")
    if chosen == "BertForSequenceClassification" and "architectures" not in config.settings:
        plan.note(
            "output_weights is taken to classify whole texts. If it labels each token, add "
            + spelling.setting("architectures", '"BertForTokenClassification"')
            + "."
        )
    return chosen


def _measure(plan: Plan) -> dict[str, int]:
    def rows(module: str) -> int:
        return folder.matrix_shape(plan, f"{module}.weight")[0]

    words, width = folder.matrix_shape(plan, "bert.embeddings.word_embeddings.weight")
    sizes = {
        "vocab_size": words,
        "hidden_size": width,
        "num_hidden_layers": folder.block_count(plan, "bert.encoder.layer."),
        "intermediate_size": rows("bert.encoder.layer.0.intermediate.dense"),
        "max_position_embeddings": rows("bert.embeddings.position_embeddings"),
        "type_vocab_size": rows("bert.embeddings.token_type_embeddings"),
    }
    if "classifier.weight" in plan.ported:
        sizes["num_labels"] = rows("classifier")
    return sizes


def _shapes(architecture: str, sizes: dict[str, int]) -> dict[str, Shape]:
    width, inner = sizes["hidden_size"], sizes["intermediate_size"]
    square, norm = (width, width), (width,)
    block: dict[str, Shape] = {
        "attention.self.query": square,
        "attention.self.key": square,
        "attention.self.value": square,
        "attention.output.dense": square,
        "attention.output.LayerNorm": norm,
        "intermediate.dense": (inner, width),
        "output.dense": (width, inner),
        "output.LayerNorm": norm,
    }
    modules = {
        f"bert.encoder.layer.{number}.{module}": shape
        for number in range(sizes["num_hidden_layers"])
        for module, shape in block.items()
    } | {
        "bert.embeddings.LayerNorm": norm,
        "bert.pooler.dense": square,
        "cls.predictions.transform.dense": square,
        "cls.predictions.transform.LayerNorm": norm,
        "cls.seq_relationship": (2, width),
        "classifier": (sizes.get("num_labels", 0), width),
        "qa_outputs": (2, width),
    }
    shapes = folder.with_biases(modules, bias_axis=0) | {
        "bert.embeddings.word_embeddings.weight": (sizes["vocab_size"], width),
        "bert.embeddings.position_embeddings.weight": (sizes["max_position_embeddings"], width),
        "bert.embeddings.token_type_embeddings.weight": (sizes["type_vocab_size"], width),
        "cls.predictions.bias": (sizes["vocab_size"],),
    }
    wanted = ("bert.embeddings.", "bert.encoder.", *_ARCHITECTURES[architecture].parts)
    return {name: shape for name, shape in shapes.items() if name.startswith(wanted)}


def _labels(config: Config, count: int) -> dict[str, Any]:
    numbered = {str(number): f"LABEL_{number}" for number in range(count)}
    given = config.get("id2label", dict) or numbered
    labels = {str(number): str(label) for number, label in given.items()}
    if labels.keys() != numbered.keys():
        raise InvalidArgumentError(f"id2label must name the classes 0 to {count - 1}, and no more")
    return {"id2label": labels, "label2id": {label: int(at) for at, label in labels.items()}}


def _add_tokenizer(plan: Plan, config: Config, sizes: dict[str, int]) -> None:
    file = config.beside("vocab.txt")
    if file is None:
        plan.note(
            "No vocab.txt lies beside the checkpoint or its config, so there is no tokenizer."
        )
        return
    tokens = read_lines(file)
    if "[UNK]" not in tokens:
        raise InvalidArgumentError(f"{file}: this is no vocabulary of BERT's, as it has no [UNK].")
    folder.require_tokens_fit(plan, file, len(tokens), sizes["vocab_size"])
    lowers = config.get("do_lower_case", bool)
    if lowers is None and (stored := config.beside("tokenizer_config.json")):
        lowers = read_json_object(stored).get("do_lower_case")
    if not isinstance(lowers, bool):
        lowers = not _CAPITALISED_WORD.search("\n".join(tokens))
        plan.note(
            f"vocab.txt has {'no ' if lowers else ''}words with capitals, so the tokenizer "
            f"{'lower-cases text' if lowers else 'keeps case'}. "
            f"If that is wrong, add {spelling.setting('do_lower_case', str(not lowers))}."
        )
    plan.files["vocab.txt"] = encode_lines(tokens)
    plan.files["tokenizer_config.json"] = encode_json(
        {
            "tokenizer_class": "BertTokenizer",
            "do_lower_case": lowers,
            "model_max_length": sizes["max_position_embeddings"],
        }
    )
