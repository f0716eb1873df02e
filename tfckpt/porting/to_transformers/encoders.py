"""What BERT, ALBERT and ELECTRA share: the choice of a class by its heads, sizes and settings."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from tfckpt.porting import spelling
from tfckpt.porting.ledger import Plan
from tfckpt.porting.to_transformers import folder
from tfckpt.porting.to_transformers.config import Config
from tfckpt_formats.core.boxes import Shape
from tfckpt_formats.errors import InvalidArgumentError, suggest

CLASSIFIER, SQUAD = "classifier.", "qa_outputs."
_SETTINGS = ("num_attention_heads", "do_lower_case", "architectures", "id2label", "hidden_act")
_CARRIED = {
    "layer_norm_eps": float,
    "hidden_dropout_prob": float,
    "attention_probs_dropout_prob": float,
    "classifier_dropout": float,
    "initializer_range": float,
    "pad_token_id": int,
    "problem_type": str,
}


class Encoder(NamedTuple):
    """One of transformers' models. Its classes are named `title` and then a key of `classes`."""

    title: str
    classes: dict[str, set[str]]  # The starts of the names that each has, besides the body's.
    gelu: str  # transformers' name for what the original code calls gelu.

    @property
    def model_type(self) -> str:
        return self.title.lower()

    def choose_class(self, plan: Plan, config: Config) -> str:
        """Choose the first whose parts are all there, and drop the parts that it has no use for."""
        classes = {self.title + task: parts for task, parts in self.classes.items()}
        present = {
            part
            for parts in classes.values()
            for part in parts
            if any(name.startswith(part) for name in plan.ported)
        }
        fitting = (name for name, parts in classes.items() if parts <= present)
        chosen = config.architecture() or next(fitting, f"{self.title}Model")
        if chosen not in classes:
            hint = suggest(chosen, classes) or f" Choose from {', '.join(classes)}."
            raise spelling.bad_setting(f"there is no architecture {chosen!r}.{hint}")
        unused = tuple(present - classes[chosen])
        for name in [name for name in plan.ported if name.startswith(unused)]:
            plan.withdraw(name, f"not part of {chosen}")
        if any("output_weights" in key for key in _classifier_keys(plan)) and (
            chosen.endswith("SequenceClassification") and not config.architecture()
        ):
            plan.note(
                "output_weights is taken to classify whole texts. If it labels each token, add "
                + spelling.setting("architectures", f'"{self.title}ForTokenClassification"')
                + "."
            )
        return chosen

    def embedding_sizes(self, plan: Plan) -> dict[str, int]:
        start = f"{self.model_type}.embeddings"
        sizes = {
            "vocab_size": folder.rows(plan, f"{start}.word_embeddings"),
            "max_position_embeddings": folder.rows(plan, f"{start}.position_embeddings"),
            "type_vocab_size": folder.rows(plan, f"{start}.token_type_embeddings"),
        }
        if "classifier.weight" in plan.ported:
            sizes["num_labels"] = folder.rows(plan, "classifier")
        return sizes

    def embedding_width(self, plan: Plan) -> int:
        return folder.matrix_shape(plan, f"{self.model_type}.embeddings.word_embeddings.weight")[1]

    def require_shapes(
        self, plan: Plan, chosen: str, sizes: Mapping[str, int], shapes: Mapping[str, Shape]
    ) -> None:
        """`shapes` is of all its classes' tensors, but for the embeddings and the shared heads."""
        start, width = f"{self.model_type}.embeddings", sizes["hidden_size"]
        narrow = sizes.get("embedding_size", width)
        modules: dict[str, Shape] = {
            f"{start}.LayerNorm": (narrow,),
            "classifier": (sizes.get("num_labels", 0), width),
            "qa_outputs": (2, width),
        }
        every = {
            f"{start}.word_embeddings.weight": (sizes["vocab_size"], narrow),
            f"{start}.position_embeddings.weight": (sizes["max_position_embeddings"], narrow),
            f"{start}.token_type_embeddings.weight": (sizes["type_vocab_size"], narrow),
            **folder.with_biases(modules, bias_axis=0),
            **shapes,
        }
        wanted = start, f"{self.model_type}.encoder.", *self.classes[chosen[len(self.title) :]]
        expected = {name: shape for name, shape in every.items() if name.startswith(wanted)}
        folder.require_exactly(plan, expected, chosen)

    def add_config(self, plan: Plan, config: Config, chosen: str, sizes: Mapping[str, int]) -> None:
        activation = config.activation("hidden_act", "gelu")
        if activation == "gelu" and "hidden_act" not in config.settings:
            activation = self.gelu
        values = {"model_type": self.model_type, **sizes, "hidden_act": activation}
        values |= {"layer_norm_eps": 1e-12, **config.given(_CARRIED)}
        if "num_labels" in sizes:
            values |= _labels(config, sizes["num_labels"])
        task = chosen.removeprefix(self.title).removeprefix("Model")
        if not task:
            start = f"{self.model_type}."
            plan.ported = {name.removeprefix(start): each for name, each in plan.ported.items()}
        folder.add_config(plan, chosen, f"AutoModel{task}", values)


def require_known(config: Config, *own: str) -> None:
    config.require_known([*_SETTINGS, *_CARRIED, *own])


def layer_sizes(plan: Plan, start: str) -> dict[str, int]:
    """Of a stack of BERT's layers, such as `bert.encoder.layer.`."""
    inner, width = folder.matrix_shape(plan, f"{start}0.intermediate.dense.weight")
    depth = folder.block_count(plan, start)
    return {"hidden_size": width, "num_hidden_layers": depth, "intermediate_size": inner}


def layer_modules(start: str, sizes: Mapping[str, int]) -> dict[str, Shape]:
    width, inner = sizes["hidden_size"], sizes["intermediate_size"]
    square, norm = (width, width), (width,)
    layer: dict[str, Shape] = {
        "attention.self.query": square,
        "attention.self.key": square,
        "attention.self.value": square,
        "attention.output.dense": square,
        "attention.output.LayerNorm": norm,
        "intermediate.dense": (inner, width),
        "output.dense": (width, inner),
        "output.LayerNorm": norm,
    }
    return {
        f"{start}{number}.{module}": shape
        for number in range(sizes["num_hidden_layers"])
        for module, shape in layer.items()
    }


def _classifier_keys(plan: Plan) -> tuple[str, ...]:
    return plan.ported["classifier.weight"].keys if "classifier.weight" in plan.ported else ()


def _labels(config: Config, count: int) -> dict[str, Any]:
    numbered = {str(number): f"LABEL_{number}" for number in range(count)}
    given = config.get("id2label", dict) or numbered
    labels = {str(number): str(label) for number, label in given.items()}
    if labels.keys() != numbered.keys():
        raise InvalidArgumentError(f"id2label must name the classes 0 to {count - 1}, and no more")
    return {"id2label": labels, "label2id": {label: int(at) for at, label in labels.items()}}
