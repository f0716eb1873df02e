"""From a model's layers to the datasets of a `.weights.h5`."""

from tfckpt.porting import spelling
from tfckpt.porting.layers.listing import layers_by_scope
from tfckpt.porting.layers.tree import Layer
from tfckpt.porting.ledger import Plan
from tfckpt.porting.to_keras.matching import Matcher
from tfckpt.porting.to_keras.paths import place_by_class
from tfckpt.porting.to_keras.templates import read_template
from tfckpt_formats.errors import InvalidArgumentError, UnsupportedError
from tfckpt_formats.storage import Location

_MOST_LISTED = 10


def plan_keras(plan: Plan, model: Layer, like: Location | None) -> None:
    tables = [weight for weight in plan.waiting.values() if not weight.tensor.dtype.size]
    plan.refuse(tables, "a weights file holds no vocabularies; set them on the Keras 3 layer")
    if like is not None:
        _fit_template(plan, model, like)
    elif model.class_name:
        place_by_class(plan, model)
        exclude, template = spelling.named("exclude"), spelling.named("like")
        plan.require_complete(f"Leave them out with {exclude}, or give a template with {template}.")
    else:
        raise InvalidArgumentError(
            f"{plan.checkpoint.path}: only a Keras 2 SavedModel tells its layers' classes, which "
            "Keras 3 files the weights by. Build the model in Keras 3, call "
            'model.save_weights("template.weights.h5"), and add '
            f"{spelling.given('like', 'template.weights.h5')}."
        )


def _fit_template(plan: Plan, model: Layer, like: Location) -> None:
    matcher, in_tree = Matcher(plan, read_template(like)), model.all_weights()
    if in_tree:
        matcher.match_tree(model)
    matcher.match_by_names(layers_by_scope(plan, without=in_tree))
    unfilled = matcher.unfilled()
    more = f" and {len(unfilled) - _MOST_LISTED:,} more" if unfilled[_MOST_LISTED:] else ""
    lack = f"Nothing fills {', '.join(unfilled[:_MOST_LISTED])}{more}. " if unfilled else ""
    check = f"Check that {like} is of the same model"
    plan.require_complete(
        f"{lack}{check}, or leave the tensors out with {spelling.named('exclude')}."
    )
    if unfilled:
        raise UnsupportedError(f"{plan.checkpoint.path}: it has too few layers. {lack}{check}.")
