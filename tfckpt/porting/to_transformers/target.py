"""Recognising the model by its names."""

from tfckpt.porting import spelling
from tfckpt.porting.ledger import Plan
from tfckpt.porting.to_transformers import bert, gpt2
from tfckpt.porting.to_transformers.folder import Config
from tfckpt_formats.errors import UnsupportedError, some_of

_MODELS = {bert.LANDMARK: bert.port, gpt2.LANDMARK: gpt2.port}


def plan_transformers(plan: Plan, config: Config) -> None:
    found = {
        key: landmark
        for key in (*plan.waiting, *(key for each in plan.ported.values() for key in each.keys))
        for landmark in _MODELS
        if f"/{key}".endswith(f"/{landmark}")
    }
    if not found:
        raise UnsupportedError(
            f"{plan.checkpoint.path}: this is neither an original BERT nor GPT-2 checkpoint: it "
            f"has no {' or '.join(map(repr, _MODELS))}. "
            f"Port other models with {spelling.named('rules')} or {spelling.given('to', 'torch')}."
        )
    if len(found) > 1:
        raise UnsupportedError(
            f"{plan.checkpoint.path}: it holds several models, at {some_of(found)}. "
            f"Leave out all but one with {spelling.named('exclude')}."
        )
    ((key, landmark),) = found.items()
    _MODELS[landmark](plan, config, key.removesuffix(landmark))
