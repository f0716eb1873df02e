"""Google's original ELECTRA: the discriminator or, on request, the generator beside it."""

from collections.abc import Mapping

from tfckpt.porting import spelling
from tfckpt.porting.ledger import Plan
from tfckpt.porting.to_transformers import encoders, folder, vocabularies
from tfckpt.porting.to_transformers.config import Config
from tfckpt.porting.to_transformers.encoders import CLASSIFIER, Encoder
from tfckpt_formats.core.boxes import Shape

_ELECTRA = Encoder(
    "Electra",
    {
        "ForTokenClassification": {CLASSIFIER},
        "ForPreTraining": {"discriminator_predictions."},
        "Model": set(),
        "ForMaskedLM": {"generator_predictions.", "generator_lm_head."},
    },
    gelu="gelu",  # Unlike BERT's, it is exact.
)
_GENERATOR, _LAYERS = "ElectraForMaskedLM", "electra.encoder.layer."
_HEAD_WIDTH = 64


def port(plan: Plan, config: Config, names: Mapping[str, str]) -> None:
    if config.architecture() == _GENERATOR and _keys_under(names, "generator/"):
        config.load((), {})  # One that lies beside the checkpoint is the discriminator's.
        names = _as_the_generator(plan, names)
    else:
        config.load(("electra_config.json", "config.json"), {})
        _drop_generator(plan, names)
    folder.apply_shipped("electra", plan, names)
    chosen = _ELECTRA.choose_class(plan, config)
    sizes = _ELECTRA.embedding_sizes(plan) | encoders.layer_sizes(plan, _LAYERS)
    sizes["embedding_size"] = _ELECTRA.embedding_width(plan)
    encoders.require_known(config, *sizes)
    _ELECTRA.require_shapes(plan, chosen, sizes, _shapes(sizes))
    config.require_agrees(sizes)
    sizes["num_attention_heads"] = _head_count(plan, config, sizes["hidden_size"])
    if "num_labels" in sizes:
        plan.note(
            "The fine-tuned head scores every token. If it classifies whole texts, read "
            "logits[:, 0]: ElectraForSequenceClassification has a layer that the original lacks."
        )
    length = sizes["max_position_embeddings"]
    vocabularies.add_word_pieces(plan, config, sizes["vocab_size"], length)
    _ELECTRA.add_config(plan, config, chosen, sizes)


def _keys_under(names: Mapping[str, str], *scopes: str) -> list[str]:
    return [key for key, name in names.items() if name.startswith(scopes)]


def _drop_generator(plan: Plan, names: Mapping[str, str]) -> None:
    if keys := _keys_under(names, "generator/"):
        plan.drop(keys, "the generator")
        wish = spelling.setting("architectures", f'"{_GENERATOR}"')
        plan.note(f"This is the discriminator. For the generator, add {wish}.")


def _as_the_generator(plan: Plan, names: Mapping[str, str]) -> dict[str, str]:
    """The names, with the generator in the discriminator's place. They may share embeddings."""
    own_embeddings = _keys_under(names, "generator/embeddings/")
    shared = set() if own_embeddings else set(_keys_under(names, "electra/embeddings/"))
    others = [key for key in _keys_under(names, "electra/") if key not in shared]
    plan.drop(others, "the discriminator")
    moved = _keys_under(names, "generator/")
    return {**names, **{key: names[key].replace("generator/", "electra/", 1) for key in moved}}


def _head_count(plan: Plan, config: Config, width: int) -> int:
    key, usual = "num_attention_heads", max(1, width // _HEAD_WIDTH)
    if config.get(key, int) is not None or width % usual or config.heads_in_graph():
        return config.head_count(key, width, plan.checkpoint.path, "config.json")
    plan.note(
        f"ELECTRA's code gives a model of this width {usual} attention heads. "
        f"If yours overrode that, add {spelling.setting(key, 'N')}."
    )
    return usual


def _shapes(sizes: Mapping[str, int]) -> dict[str, Shape]:
    narrow, width = sizes["embedding_size"], sizes["hidden_size"]
    modules = encoders.layer_modules(_LAYERS, sizes) | {
        "discriminator_predictions.dense": (width, width),
        "discriminator_predictions.dense_prediction": (1, width),
        "generator_predictions.dense": (narrow, width),
        "generator_predictions.LayerNorm": (narrow,),
    }
    if narrow != width:
        modules["electra.embeddings_project"] = (width, narrow)
    shapes = folder.with_biases(modules, bias_axis=0)
    return shapes | {"generator_lm_head.bias": (sizes["vocab_size"],)}
