"""Google's original BERT, with the head for pretraining, classifying or SQuAD."""

from collections.abc import Mapping

from tfckpt.porting.ledger import Plan
from tfckpt.porting.to_transformers import encoders, folder, vocabularies
from tfckpt.porting.to_transformers.config import Config
from tfckpt.porting.to_transformers.encoders import CLASSIFIER, SQUAD, Encoder

POOLER, WORDS, SENTENCES = "bert.pooler.", "cls.predictions.", "cls.seq_relationship."
BERT = Encoder(
    "Bert",
    {
        "ForQuestionAnswering": {SQUAD},
        "ForSequenceClassification": {POOLER, CLASSIFIER},
        "ForTokenClassification": {CLASSIFIER},
        "ForPreTraining": {POOLER, WORDS, SENTENCES},
        "ForMaskedLM": {WORDS},
        "ForNextSentencePrediction": {POOLER, SENTENCES},
        "Model": {POOLER},
    },
    gelu="gelu_new",  # The tanh approximation.
)
CONFIG_FILES = ("bert_config.json", "config.json")
_LAYERS = "bert.encoder.layer."


def port(plan: Plan, config: Config, names: Mapping[str, str]) -> None:
    config.load(CONFIG_FILES, {})
    folder.apply_shipped("bert", plan, names)
    complete(plan, config)


def complete(plan: Plan, config: Config) -> None:
    """Check the tensors, which have transformers' names by now, and add the files."""
    chosen = BERT.choose_class(plan, config)
    sizes = BERT.embedding_sizes(plan) | encoders.layer_sizes(plan, _LAYERS)
    encoders.require_known(config, *sizes)
    words, width = sizes["vocab_size"], sizes["hidden_size"]
    modules = encoders.layer_modules(_LAYERS, sizes) | {
        "bert.pooler.dense": (width, width),
        "cls.predictions.transform.dense": (width, width),
        "cls.predictions.transform.LayerNorm": (width,),
        "cls.seq_relationship": (2, width),
    }
    shapes = folder.with_biases(modules, bias_axis=0) | {"cls.predictions.bias": (words,)}
    BERT.require_shapes(plan, chosen, sizes, shapes)
    config.require_agrees(sizes)
    heads = config.head_count("num_attention_heads", width, plan.checkpoint.path, CONFIG_FILES[0])
    vocabularies.add_word_pieces(plan, config, words, sizes["max_position_embeddings"])
    BERT.add_config(plan, config, chosen, sizes | {"num_attention_heads": heads})
