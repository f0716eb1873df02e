"""The model types whose TensorFlow weights port, and where each departs from the naming rule.

A type is listed only if its classes compute in PyTorch what they did in TensorFlow, which
tests/tfckpt/porting/test_port_tf_model.py checks.
"""

import re
from collections.abc import Callable
from typing import NamedTuple

from tfckpt.porting.ledger import Weight


class _Mend(NamedTuple):
    pattern: str  # For the whole of a name that the rule gave.
    name: str | None = r"\g<0>"  # None for a tensor that PyTorch's model does not store.
    change: Callable[[Weight], Weight] = lambda weight: weight


class ModelType(NamedTuple):
    body: str  # The first part of most of its names.
    mends: tuple[_Mend, ...] = ()

    def mend(self, name: str, weight: Weight) -> tuple[str | None, Weight]:
        for pattern, new_name, change in self.mends:
            if match := re.fullmatch(pattern, name):
                return new_name and match.expand(new_name), change(weight)
        return name, weight


def _flat(weight: Weight) -> Weight:
    return weight.reshaped(weight.tensor.size)


# GPT's Conv1D has `weight` and not `kernel`. It is [in, out] in both, but its bias was [1, out].
_CONV1D = _Mend(r".*\.c_\w+\.bias", change=_flat)

MODEL_TYPES = {
    **{
        name: ModelType(name.replace("-", "_"))
        for name in [
            "albert",
            "bert",
            "distilbert",
            "electra",
            "mpnet",
            "roberta",
            "roberta-prelayernorm",
            "roformer",
            "deit",
            "vit",
            "data2vec-vision",
            "convbert",
            "deberta",
            "esm",
            "funnel",
            "layoutlm",
            "led",
            "longformer",
            "mobilebert",
            "rembert",
            "convnext",
            "convnextv2",
            "regnet",
            "resnet",
            "cvt",
            "mobilevit",
            "segformer",
            "swin",
            "hubert",
            "wav2vec2",
            "clip",
        ]
    },
    **dict.fromkeys(["camembert", "xlm-roberta"], ModelType("roberta")),
    "deberta-v2": ModelType("deberta"),
    **dict.fromkeys(["gpt2", "openai-gpt"], ModelType("transformer", (_CONV1D,))),
    **dict.fromkeys(["ctrl", "gptj", "flaubert", "xlm", "xlnet"], ModelType("transformer")),
    **dict.fromkeys(["t5", "mt5"], ModelType("encoder")),
    **dict.fromkeys(
        [
            "bart",
            "blenderbot",
            "blenderbot-small",
            "marian",
            "mbart",
            "pegasus",
            "mistral",
            "opt",
            "xglm",
            "whisper",
        ],
        ModelType("model"),
    ),
}
