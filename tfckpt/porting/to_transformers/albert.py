"""Google's original ALBERT, whose layers share their weights."""

from collections.abc import Mapping

import numpy as np

from tfckpt.porting.ledger import Plan
from tfckpt.porting.to_transformers import encoders, folder, vocabularies
from tfckpt.porting.to_transformers.config import Config
from tfckpt.porting.to_transformers.encoders import CLASSIFIER, SQUAD, Encoder
from tfckpt.porting.weights import Weight
from tfckpt_formats.core.boxes import Shape

_POOLER, _WORDS, _SENTENCES = "albert.pooler.", "predictions.", "sop_classifier."
_ALBERT = Encoder(
    "Albert",
    {
        "ForQuestionAnswering": {SQUAD},
        "ForSequenceClassification": {_POOLER, CLASSIFIER},
        "ForTokenClassification": {CLASSIFIER},
        "ForPreTraining": {_POOLER, _WORDS, _SENTENCES},
        "ForMaskedLM": {_WORDS},
        "Model": {_POOLER},
    },
    gelu="gelu_new",
)
_CONFIG_FILE = "albert_config.json"
_GROUPS = "albert.encoder.albert_layer_groups."
_MAPPING = "albert.encoder.embedding_hidden_mapping_in"


def port(plan: Plan, config: Config, names: Mapping[str, str]) -> None:
    config.load((_CONFIG_FILE, "config.json"), {})
    folder.apply_shipped("albert", plan, names)
    chosen, path = _ALBERT.choose_class(plan, config), plan.checkpoint.path
    sizes = _measure(plan)
    encoders.require_known(config, "num_hidden_layers", *sizes)
    width = sizes["hidden_size"]
    if sizes["embedding_size"] == width and f"{_MAPPING}.weight" not in plan.ported:
        _add_idle_mapping(plan, width)
    _ALBERT.require_shapes(plan, chosen, sizes, _shapes(sizes))
    config.require_agrees(sizes)
    depth = config.count("num_hidden_layers", "layers, which share weights", path, _CONFIG_FILE)
    if depth < (groups := sizes["num_hidden_groups"]):
        raise config.mistake("num_hidden_layers", f"it must be {groups} or more.")
    heads = config.head_count("num_attention_heads", width, path, _CONFIG_FILE)
    sizes |= {"num_hidden_layers": depth, "num_attention_heads": heads}
    length = sizes["max_position_embeddings"]
    vocabularies.add_albert_pieces(plan, config, sizes["vocab_size"], length)
    _ALBERT.add_config(plan, config, chosen, sizes)


def _measure(plan: Plan) -> dict[str, int]:
    inner, width = folder.matrix_shape(plan, f"{_GROUPS}0.albert_layers.0.ffn.weight")
    return _ALBERT.embedding_sizes(plan) | {
        "embedding_size": _ALBERT.embedding_width(plan),
        "hidden_size": width,
        "intermediate_size": inner,
        "num_hidden_groups": folder.block_count(plan, _GROUPS),
        "inner_group_num": folder.block_count(plan, f"{_GROUPS}0.albert_layers."),
    }


def _add_idle_mapping(plan: Plan, width: int) -> None:
    """transformers always maps the embeddings. The original does only if their width differs."""
    dtype = plan.ported[f"{_GROUPS}0.albert_layers.0.ffn.weight"].tensor.dtype
    ones = Weight.filled(dtype, (width,), 1)
    plan.add(f"{_MAPPING}.weight", ones.computed((width, width), np.diag, "as a diagonal"))
    plan.add(f"{_MAPPING}.bias", Weight.filled(dtype, (width,), 0))


def _shapes(sizes: Mapping[str, int]) -> dict[str, Shape]:
    narrow, width, inner = (sizes[f"{key}_size"] for key in ("embedding", "hidden", "intermediate"))
    layer: dict[str, Shape] = {
        **{f"attention.{part}": (width, width) for part in ("query", "key", "value", "dense")},
        "attention.LayerNorm": (width,),
        "ffn": (inner, width),
        "ffn_output": (width, inner),
        "full_layer_layer_norm": (width,),
    }
    modules = {
        f"{_GROUPS}{group}.albert_layers.{number}.{module}": shape
        for group in range(sizes["num_hidden_groups"])
        for number in range(sizes["inner_group_num"])
        for module, shape in layer.items()
    } | {
        _MAPPING: (width, narrow),
        "albert.pooler": (width, width),
        "predictions.dense": (narrow, width),
        "predictions.LayerNorm": (narrow,),
        "sop_classifier.classifier": (2, width),
    }
    return folder.with_biases(modules, bias_axis=0) | {"predictions.bias": (sizes["vocab_size"],)}
