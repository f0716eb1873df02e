"""From a model's layers to the datasets of a `.weights.h5`."""

from tfckpt.porting import spelling
from tfckpt.porting.layers.tree import Layer
from tfckpt.porting.ledger import Plan
from tfckpt.porting.to_keras.matching import Matcher
from tfckpt.porting.to_keras.paths import place_by_class
from tfckpt.porting.to_keras.templates import read_template
from tfckpt_formats.errors import InvalidArgumentError
from tfckpt_formats.storage import Location


def plan_keras(plan: Plan, model: Layer) -> None:
    if not model.class_name:
        raise InvalidArgumentError(
            f"{plan.checkpoint.path}: only a Keras 2 SavedModel tells its layers' classes, which "
            "Keras 3 files the weights by. Build the model in Keras 3, call "
            'model.save_weights("template.weights.h5"), and add '
            f"{spelling.given('like', 'template.weights.h5')}."
        )
    _refuse_vocabularies(plan)
    place_by_class(plan, model)
    exclude, template = spelling.named("exclude"), spelling.named("like")
    plan.require_complete(f"Leave them out with {exclude}, or give a template with {template}.")


def fit_tree(plan: Plan, model: Layer, template: Location) -> None:
    """Fill a `.weights.h5` from a model that is nested as its own is."""
    _refuse_vocabularies(plan)
    Matcher(plan, read_template(template)).match_tree(model)


def _refuse_vocabularies(plan: Plan) -> None:
    tables = [weight for weight in plan.waiting.values() if not weight.tensor.dtype.size]
    plan.refuse(tables, "a weights file holds no vocabularies; set them on the Keras 3 layer")
