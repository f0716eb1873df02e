"""The model types whose TensorFlow weights port, and where each departs from the naming rule.

A type is listed only if its classes compute in PyTorch what they did in TensorFlow, which
tests/tfckpt/porting/test_port_families.py checks.
"""

import re
from collections.abc import Callable
from typing import NamedTuple

from tfckpt.porting.weights import Weight


class _Mend(NamedTuple):
    pattern: str  # For the whole of a name that the rule gave.
    name: str = r"\g<0>"
    change: Callable[[Weight], Weight] = lambda weight: weight


class ModelType(NamedTuple):
    body: str  # The first part of most of its names.
    mends: tuple[_Mend, ...] = ()

    def mend(self, name: str, weight: Weight) -> tuple[str, Weight]:
        for pattern, new_name, change in self.mends:
            if match := re.fullmatch(pattern, name):
                return match.expand(new_name), change(weight)
        return name, weight


def _flat(weight: Weight) -> Weight:
    return weight.reshaped(weight.tensor.size)


def _row(weight: Weight) -> Weight:
    return weight.reshaped(1, 1, weight.tensor.size)


def _column(weight: Weight) -> Weight:
    return weight.reshaped(weight.tensor.size, 1)


def _planes(weight: Weight) -> Weight:
    return weight.reshaped(weight.tensor.size, 1, 1)


def _channels_first(weight: Weight) -> Weight:
    return weight.transposed(1, 2, 0) if len(weight.shape) == 3 else weight


def _scalar(weight: Weight) -> Weight:
    return weight.reshaped() if weight.tensor.size == 1 else weight


# GPT-2's Conv1D has a `weight`, which is [in, out] in both frameworks. Its bias was [1, out].
_CONV1D = _Mend(r".*\.(c_attn|q_attn|c_proj|c_fc)\.bias", change=_flat)
_WEIGHT_NORM = _Mend(r".*\.weight_g", change=_row)
_SEPARABLE_CONV = (
    _Mend(r"(.*\.depthwise)_kernel", r"\1.weight", _channels_first),
    _Mend(r"(.*\.pointwise)_kernel", r"\1.weight", Weight.transposed),
    _Mend(r".*\.key_conv_attn_layer\.bias", change=_column),
)
_POSITION_PROJECTIONS = (
    _Mend(r"(.*)\.pos_proj\.(\w+)", r"\1.pos_key_proj.\2"),
    _Mend(r"(.*)\.pos_q_proj\.(\w+)", r"\1.pos_query_proj.\2"),
)


def _types(names: str, body: str | None = None) -> dict[str, ModelType]:
    return {name: ModelType(body or name.replace("-", "_")) for name in names.split()}


MODEL_TYPES = {
    **_types("albert bert deberta distilbert electra esm funnel layoutlm led longformer"),
    **_types("mobilebert mpnet rembert roberta roberta-prelayernorm roformer tapas"),
    **_types("convnext convnextv2 cvt data2vec-vision deit mobilevit regnet resnet segformer"),
    **_types("swin vit"),
    **_types("camembert xlm-roberta", "roberta"),
    **_types("flaubert gptj xlm xlnet", "transformer"),
    **_types("t5 mt5", "encoder"),
    **_types("bart blenderbot blenderbot-small marian mbart pegasus", "model"),
    **_types("mistral opt speech_to_text whisper xglm", "model"),
    "clip": ModelType("clip", (_Mend(r"clip\.logit_scale", change=_scalar),)),
    "convbert": ModelType("convbert", _SEPARABLE_CONV),
    "ctrl": ModelType("transformer", (_Mend(r"lm_head\.bias", change=_flat),)),
    "deberta-v2": ModelType("deberta", _POSITION_PROJECTIONS),
    "gpt2": ModelType("transformer", (_CONV1D,)),
    "hubert": ModelType("hubert", (_WEIGHT_NORM,)),
    "swiftformer": ModelType("swiftformer", (_Mend(r".*\.layer_scale(_\d)?", change=_planes),)),
    "wav2vec2": ModelType("wav2vec2", (_WEIGHT_NORM,)),
}
# Given the same weights, these compute something else in PyTorch than they did in TensorFlow.
UNEQUAL_CLASSES = (
    "Data2VecVisionForSemanticSegmentation",
    "DeiTForMaskedImageModeling",
)
