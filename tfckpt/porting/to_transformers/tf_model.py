"""transformers' own TensorFlow models, as in `tf_model.h5`, which it read until version 4.

Their variables spell PyTorch's names, under a scope that is named for the class:

    tf_vit_model/vit/encoder/layer_._0/output/dense/kernel  vit.encoder.layer.0.output.dense.weight
    tf_bert_for_masked_lm/mlm___cls/predictions/bias        cls.predictions.bias

So one rule serves every architecture, and `tf_model_types.py` has the exceptions.
"""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from tfckpt.porting import spelling
from tfckpt.porting.ledger import Plan
from tfckpt.porting.text_files import encode_json, read_json_object
from tfckpt.porting.to_transformers import folder
from tfckpt.porting.to_transformers.config import Config
from tfckpt.porting.to_transformers.tf_model_types import MODEL_TYPES, UNEQUAL_CLASSES, ModelType
from tfckpt.porting.weights import Weight
from tfckpt_formats.dtypes import as_dtype
from tfckpt_formats.errors import InvalidArgumentError, MissingFileError, UnsupportedError, some_of
from tfckpt_formats.limits import MAX_HEADER_BYTES

# A shared embedding has a scope of its own, and BART's bias has none.
_VARIABLE = re.compile(
    r"(?P<scope>tf\w+)/(?P<path>.+)"
    r"|(?:\w+\.)?shared(?:_\d+)?/(?P<shared>(?:\w+\.)?shared/\w+)"
    r"|(?P<bare>final_logits_bias)",
    re.DOTALL,
)
_SIGN = re.compile(r"tf\w*(model|_for_|head|encoder|reader)\w*/")
_LEAVES = {
    **dict.fromkeys(["kernel", "embeddings", "gamma"], "weight"),
    "beta": "bias",
    "moving_mean": "running_mean",
    "moving_variance": "running_var",
}
_SMALL_FILES = [
    "added_tokens.json",
    "generation_config.json",
    "merges.txt",
    "normalizer.json",
    "preprocessor_config.json",
    "sentencepiece.bpe.model",
    "sentencepiece.model",
    "source.spm",
    "special_tokens_map.json",
    "spiece.model",
    "spm.model",
    "target.spm",
    "target_vocab.json",
    "tokenizer.json",
    "tokenizer.model",
    "tokenizer_config.json",
    "vocab.json",
    "vocab.txt",
    "bpe.codes",
    "chat_template.jinja",
]
# Keys that make transformers fetch or run code, or open some other file.
_UNSAFE_KEY = re.compile(
    r"auto_map|custom_\w+|\w*_implementation\w*|quantization_config|transformers_weights"
    r"|\w+_files?|_?name_or_path"
)


def recognises(names: Mapping[str, str]) -> bool:
    return any(_SIGN.match(_variable_name(name)) for name in names.values())


def port(plan: Plan, config: Config, names: Mapping[str, str]) -> None:
    config.load(("config.json",), {})
    config.require_known(["architectures"])
    model_type = _model_type(plan, config)
    scopes = _take_variables(plan, names, model_type)
    plan.require_complete(folder.way_out())
    if not any(name.startswith(f"{model_type.body}.") for name in plan.ported):
        raise config.mistake("model_type", f"no weight of it is in {plan.checkpoint.path}.")
    architecture = _architecture(plan, config, scopes)
    for name in _SMALL_FILES:
        if file := config.beside(name):
            if name.endswith("_config.json") or name == "special_tokens_map.json":
                plan.files[name] = encode_json(_without_code(plan, name, read_json_object(file)))
            else:
                plan.files[name] = file.read_bytes(MAX_HEADER_BYTES)
    if not plan.files.keys() - {"generation_config.json"}:
        plan.note("No tokenizer or preprocessor lies beside the weights or their config.")
    values = _without_code(plan, "config.json", config.stored)
    folder.add_config(plan, architecture, architecture, values | {"architectures": [architecture]})


def _variable_name(name: str) -> str:
    """In an HDF5 file, a key is the layer's name and then the variable's."""
    return name.partition("/")[2].removesuffix(":0") if name.endswith(":0") else name


def _model_type(plan: Plan, config: Config) -> ModelType:
    if config.file is None:
        raise MissingFileError(
            f"{plan.checkpoint.path}: this is a TensorFlow model of transformers, but no "
            f"config.json lies beside it. Name the file with {spelling.named('config')}."
        )
    name = config.get("model_type", str)
    if name is None:
        raise InvalidArgumentError(f'{config.file}: it has no model_type. Add one, such as "bert".')
    if name not in MODEL_TYPES:
        raise UnsupportedError(
            f"{plan.checkpoint.path}: its model_type is {name!r}, whose layouts tfckpt does not "
            f"know. Port it with {spelling.given('rules', 'FILE.toml')}, or load it in "
            "transformers 4 with from_tf=True and save it again."
        )
    return MODEL_TYPES[name]


def _take_variables(plan: Plan, names: Mapping[str, str], model_type: ModelType) -> set[str]:
    """Port the variables that follow the rule, and return the scopes that they lay in."""
    scopes = set()
    for key, weight in list(plan.waiting.items()):
        variable = _VARIABLE.fullmatch(_variable_name(names[key]))
        if not variable:
            continue
        scopes.add(variable["scope"])
        path = variable["path"] or variable["shared"] or variable["bare"]
        parts = [part.rpartition("___")[2] for part in path.split("/") if part]
        *modules, leaf = ".".join(parts).replace("_._", ".").split(".")
        if leaf == "kernel":  # [*window, in, out] becomes [out, in, *window].
            rank = len(weight.shape)
            weight = weight.transposed(*[*range(rank)][:-3:-1], *range(rank - 2))
        name, weight = model_type.mend(".".join([*modules, _LEAVES.get(leaf, leaf)]), weight)
        if name in plan.ported and _are_equal(plan.ported[name], weight):
            plan.drop([key], "stored more than once")
        else:
            plan.add(name, weight)
        if leaf == "moving_mean":
            counter = ".".join([*modules, "num_batches_tracked"])
            plan.ported[counter] = Weight.filled(as_dtype("int64"), (), 0)
    return scopes - {None}


def _are_equal(one: Weight, other: Weight) -> bool:
    return np.array_equal(one.tensor.read(), other.tensor.read())


def _architecture(plan: Plan, config: Config, scopes: set[str]) -> str:
    wish = spelling.setting("architectures", '"CLASS"')
    listed = config.stored.get("architectures")
    name = config.architecture() or (listed[0] if isinstance(listed, list) and listed else None)
    if not isinstance(name, str) or not re.fullmatch(r"[A-Z]\w+", name, re.ASCII):
        raise InvalidArgumentError(
            f"{config.file}: it names no class in architectures. The weights are those of "
            f"{some_of(scopes)}; name PyTorch's class with {wish}."
        )
    name = name.removeprefix("TF")
    if name in UNEQUAL_CLASSES:
        raise UnsupportedError(
            f"{plan.checkpoint.path}: {name} computes something else in PyTorch than it did in "
            "TensorFlow. To port the rest without its head, name another class with "
            f"{wish}."
        )
    savers = {re.sub(r"_\d+$|_", "", scope) for scope in scopes}
    if savers != {f"tf{name.lower()}"}:
        plan.note(
            f"The weights are those of {some_of(sorted(scopes))}, and the class is {name}. When "
            "it loads them, transformers lists any head that is missing or left over."
        )
    return name


def _without_code(plan: Plan, file: str, values: dict[str, Any]) -> dict[str, Any]:
    kept = {}
    for key, value in values.items():
        if not _UNSAFE_KEY.fullmatch(key):
            is_config = isinstance(value, dict) and key.endswith(("_config", "_config_dict"))
            kept[key] = _without_code(plan, file, value) if is_config else value
        elif value and not key.endswith(("_file", "name_or_path", "_autoset")):
            plan.note(f"left out of {file}, as it can make transformers run code.", key)
    return kept
