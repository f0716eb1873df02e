"""What the families share: running their rules, and checking the result against the model."""

import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from tfckpt.porting import spelling
from tfckpt.porting.ledger import Plan
from tfckpt.porting.rules.apply import apply_rules
from tfckpt.porting.rules.parse import shipped_rules
from tfckpt.porting.text_files import encode_json
from tfckpt_formats.core.boxes import Shape
from tfckpt_formats.errors import UnsupportedError, some_of


def apply_shipped(family: str, plan: Plan, names: Mapping[str, str]) -> None:
    """Any rule may find nothing here: `require_exactly` then says what the model lacks."""
    rules = shipped_rules(family)
    optional = [replace(rule, optional=True) for rule in rules.rules]
    apply_rules(replace(rules, rules=optional), plan, names)
    plan.require_complete(way_out())


def way_out() -> str:
    """What to do about tensors that the model has no place for."""
    exclude, rules = spelling.named("exclude"), spelling.named("rules")
    return f"Leave them out with {exclude}, or give them a place with {rules}."


def matrix_shape(plan: Plan, name: str) -> Shape:
    if name not in plan.ported or len(plan.ported[name].shape) != 2:
        raise UnsupportedError(f"{plan.checkpoint.path}: it has no matrix to become {name!r}")
    return plan.ported[name].shape


def rows(plan: Plan, module: str) -> int:
    return matrix_shape(plan, f"{module}.weight")[0]


def block_count(plan: Plan, prefix: str) -> int:
    numbered = (re.match(rf"{re.escape(prefix)}(\d+)\.", name) for name in plan.ported)
    return len({match[1] for match in numbered if match})


def with_biases(weights: Mapping[str, Shape], bias_axis: int) -> dict[str, Shape]:
    """The tensors of modules that have a weight of the given shape, and a bias."""
    return {
        f"{module}.{name}": shape
        for module, weight in weights.items()
        for name, shape in (("weight", weight), ("bias", (weight[bias_axis],)))
    }


def require_exactly(plan: Plan, expected: Mapping[str, Shape], architecture: str) -> None:
    """Fail wherever transformers would report a missing, unexpected or mismatched key."""
    start = f"{plan.checkpoint.path}: it does not fit {architecture}"
    if missing := [name for name in expected if name not in plan.ported]:
        raise UnsupportedError(f"{start}: there is nothing for {some_of(missing)}.")
    extra = [weight for name, weight in plan.ported.items() if name not in expected]
    if extra:
        keys = some_of(key for weight in extra for key in weight.keys)
        raise UnsupportedError(f"{start}: there is no place for {keys}. {way_out()}")
    for name, weight in plan.ported.items():
        if weight.shape != expected[name] or not weight.tensor.dtype.is_floating:
            raise UnsupportedError(
                f"{start}: {some_of(weight.keys)} gives {weight.tensor.dtype} {list(weight.shape)} "
                f"for {name!r}, where floats of shape {list(expected[name])} belong."
            )


def add_config(plan: Plan, architecture: str, auto_class: str, values: dict[str, Any]) -> None:
    plan.modules[architecture] = f"transformers.{auto_class}.from_pretrained(FOLDER)"
    plan.files["config.json"] = encode_json({"architectures": [architecture], **values})
