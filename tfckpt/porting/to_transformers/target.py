"""Recognising the family by its names."""

import re
from collections.abc import Callable, Mapping
from typing import NamedTuple

from tfckpt.names.globs import variable_names
from tfckpt.porting import spelling
from tfckpt.porting.ledger import Plan
from tfckpt.porting.to_transformers import albert, bert, electra, garden_bert, gpt2, t5, tf_model
from tfckpt.porting.to_transformers.config import Config
from tfckpt_formats.errors import UnsupportedError, some_of


class _Family(NamedTuple):
    landmark: str  # The name of one of its tensors, which may lie in an outer scope.
    port: Callable[[Plan, Config, Mapping[str, str]], None]
    sign: str = ""  # A pattern that is also in some name, where the landmark is not its own.


# Of two with one landmark, the first that fits counts.
_FAMILIES = (
    _Family("bert/embeddings/word_embeddings", albert.port, r"/group_\d+/inner_group_"),
    _Family("bert/embeddings/word_embeddings", bert.port),
    _Family("word_embeddings/embeddings", garden_bert.port, r"/layer_\d+/self_attention/query/"),
    _Family("electra/embeddings/word_embeddings", electra.port),
    _Family("model/wte", gpt2.port),
    _Family("encoder/block_000/layer_000/SelfAttention/q", t5.port),
)


def plan_transformers(plan: Plan, config: Config) -> None:
    variables = variable_names(plan.checkpoint)
    keys = (*plan.waiting, *(key for weight in plan.ported.values() for key in weight.keys))
    names = {key: variables.get(key, key) for key in keys}
    if tf_model.recognises(names):
        tf_model.port(plan, config, names)
        return
    found: dict[str, _Family] = {}
    for family in _FAMILIES:
        if any(re.search(family.sign, name) for name in names.values()):
            for key, name in names.items():
                if f"/{name}".endswith(f"/{family.landmark}"):
                    found.setdefault(key, family)
    if not found:
        raise _unknown(plan, names)
    if len(found) > 1:
        raise UnsupportedError(
            f"{plan.checkpoint.path}: it holds several models, at {some_of(found)}. "
            f"Leave out all but one with {spelling.named('exclude')}."
        )
    ((key, family),) = found.items()
    scope = names[key].removesuffix(family.landmark)
    family.port(plan, config, {key: name.removeprefix(scope) for key, name in names.items()})


def _unknown(plan: Plan, names: Mapping[str, str]) -> UnsupportedError:
    return UnsupportedError(
        f"{plan.checkpoint.path}: its names, such as {some_of(names.values(), 3)}, are not those "
        "of BERT, ALBERT, ELECTRA, GPT-2, T5 or a TensorFlow model of transformers. Port other "
        f"models with {spelling.given('to', 'torch')} or {spelling.given('rules', 'FILE.toml')}."
    )
