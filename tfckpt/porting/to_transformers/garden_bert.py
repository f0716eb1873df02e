"""The BERTs of TensorFlow's Model Garden, which TensorFlow Hub serves as SavedModels."""

from collections.abc import Mapping

from tfckpt.porting import spelling
from tfckpt.porting.ledger import Plan
from tfckpt.porting.to_transformers import bert, folder
from tfckpt.porting.to_transformers.config import Config
from tfckpt.porting.to_transformers.encoders import CLASSIFIER, SQUAD
from tfckpt_formats.core.object_graph import VARIABLE_VALUE
from tfckpt_formats.errors import InvalidArgumentError, UnsupportedError
from tfckpt_formats.storage import Location

_ANY_HEAD = "predictions/transform/logits/kernel"  # What four of its heads call their last layer.
_HEAD_OF_CLASS = {
    "BertForSequenceClassification": CLASSIFIER,
    "BertForTokenClassification": CLASSIFIER,
    "BertForQuestionAnswering": SQUAD,
}
# An op that only this activation uses, in a BERT. The pooler has a Tanh in any case.
_ACTIVATION_OF_OP = {"Erf": "gelu", "Erfc": "gelu", "Pow": "gelu_new", "Relu": "relu"}


def port(plan: Plan, config: Config, names: Mapping[str, str]) -> None:
    config.load(bert.CONFIG_FILES, {})
    _take_lower_casing(plan, config, names)
    _take_head_count(plan, config, names)
    if any(name.endswith("/pooler_dense/kernel") for name in names.values()):
        unused = [key for key, name in names.items() if "pooler_transform/" in name]
        plan.drop(unused, "the head has a pooler of its own")
    folder.apply_shipped("garden_bert", plan, names)
    if any(name.endswith(_ANY_HEAD) for name in names.values()):
        _place_head(plan, config)
    if graph := config.beside("saved_model.pb"):
        _consult_saved_model(plan, config, graph)
    else:
        plan.note(
            "A checkpoint does not store how its layers compute. They are taken to be BERT's, "
            "which normalize last: an encoder with norm_first=True would give wrong results."
        )
    bert.complete(plan, config)


def _take_lower_casing(plan: Plan, config: Config, names: Mapping[str, str]) -> None:
    for key in names.keys() & plan.waiting.keys():
        tensor = plan.waiting[key].tensor
        if f"/{key}".endswith(f"/do_lower_case{VARIABLE_VALUE}") and not tensor.shape:
            config.stored["do_lower_case"] = bool(tensor.read())
            plan.drop([key], "a setting of the tokenizer")


def _take_head_count(plan: Plan, config: Config, names: Mapping[str, str]) -> None:
    for key, name in names.items():
        shape = plan.checkpoint.tensors[key].shape
        if name.endswith("/layer_0/self_attention/query/kernel") and len(shape) == 3:
            config.require_agrees({"num_attention_heads": shape[1]})
            config.stored["num_attention_heads"] = shape[1]


def _place_head(plan: Plan, config: Config) -> None:
    """The rules took the head for a classifier, but its name does not say what it is."""
    chosen = config.architecture()
    if any(name.startswith(bert.WORDS) for name in plan.ported):
        head = bert.SENTENCES
    elif chosen:
        head = _HEAD_OF_CLASS.get(chosen, CLASSIFIER)
    else:
        choices = [spelling.setting("architectures", f'"{name}"') for name in _HEAD_OF_CLASS]
        raise InvalidArgumentError(
            f"{plan.checkpoint.path}: {_ANY_HEAD!r} may classify texts, label tokens or find "
            f"answers. Say which, with {', '.join(choices[:-1])} or {choices[-1]}."
        )
    for name in [name for name in plan.ported if name.startswith(CLASSIFIER)]:
        plan.add(head + name.removeprefix(CLASSIFIER), plan.ported.pop(name))


def _consult_saved_model(plan: Plan, config: Config, graph: Location) -> None:
    # Imported late for start-up time: graphs need protobuf.
    from tfckpt_formats.graphs.parsing import read_metagraphs
    from tfckpt_formats.keras_model.saved_model import read_keras_objects

    for layer in read_keras_objects(graph.parent).values():
        if layer.config.get("norm_first"):
            raise UnsupportedError(
                f"{plan.checkpoint.path}: {layer.name!r} normalizes first (norm_first=True), and "
                "transformers' BERT normalizes last. No weights make them compute the same."
            )
        if layer.name.endswith("output_layer_norm") and "epsilon" in layer.config:
            config.stored["layer_norm_eps"] = layer.config["epsilon"]
    functions = read_metagraphs(graph)[0].graph_def.library.function
    ops = {node.op for each in functions for node in each.node_def if "/layer_0/" in node.name}
    activations = {_ACTIVATION_OF_OP[op] for op in ops & _ACTIVATION_OF_OP.keys()}
    if len(activations) == 1:
        config.settings.setdefault("hidden_act", activations.pop())
    elif config.get("hidden_act", str) is None:
        wish = spelling.setting("hidden_act", '"NAME"')
        plan.note(f"The activation is taken to be BERT's gelu_new. If it is not, add {wish}.")
