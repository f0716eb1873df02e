"""Which classes are Keras's own, and the weights that each has."""

import re

from tfckpt_formats.keras_model.description import KerasLayer

_STANDARD = re.compile(
    r"""Activation|ActivityRegularization|Dense|EinsumDense|Embedding|Identity|InputLayer|Lambda
    |Masking|Flatten|Permute|RepeatVector|Reshape|(Cropping|UpSampling|ZeroPadding)[123]D
    |ELU|LeakyReLU|PReLU|ReLU|Softmax|ThresholdedReLU
    |Add|Average|Concatenate|Dot|Maximum|Minimum|Multiply|Subtract
    |Conv[123]D(Transpose)?|(DepthwiseConv|SeparableConv|LocallyConnected)[12]D
    |(Global)?(Average|Max)Pooling[123]D
    |(Alpha|Gaussian)?Dropout|GaussianNoise|SpatialDropout[123]D
    |(Batch|SyncBatch|Group|Layer|Spectral|Unit)?Normalization
    |(Additive|MultiHead)?Attention
    |(GRU|LSTM|SimpleRNN)(Cell)?|CuDNN(GRU|LSTM)|ConvLSTM[123]D|RNN|StackedRNNCells
    |Bidirectional|TimeDistributed
    |CategoryEncoding|Discretization|HashedCrossing|Hashing|(Integer|String)Lookup|TextVectorization
    |CenterCrop|Rescaling|Resizing
    |Random(Brightness|Contrast|Crop|Flip|Height|Rotation|Translation|Width|Zoom)
    |TFOpLambda|SlicingOpLambda|TensorFlowOpLayer|AddLoss|AddMetric""",
    re.VERBOSE,
)
# Their weights are taken as they come, since nothing about them needs to change.
_NEW_IN_KERAS_3 = re.compile(
    r"""Adaptive(Average|Max)Pooling[123]D|RMSNormalization|Group(ed)?QueryAttention
    |ReversibleEmbedding|TernaryDense|(Mel|STFT)Spectrogram
    |AugMix|AutoContrast|CutMix|Equalization|MixUp|RandAugment|Solarization
    |Random(ColorDegeneration|ColorJitter|ElasticTransform|Erasing|GaussianBlur|Grayscale|Hue)
    |Random(Invert|Perspective|Posterization|Saturation|Sharpness|Shear)""",
    re.VERBOSE,
)
# People gave layers of their own these names before Keras did. Keras's have these settings.
_TELLING_SETTINGS = {
    "Attention": {"use_scale"},
    "AdditiveAttention": {"use_scale"},
    "MultiHeadAttention": {"num_heads", "key_dim", "attention_axes"},
    "LayerNormalization": {"axis", "epsilon", "center"},
    "GroupNormalization": {"groups", "axis", "center"},
    "SpectralNormalization": {"layer", "power_iterations"},
    "Normalization": {"axis"},
    "Rescaling": {"scale", "offset"},
}
# Their state is whatever `adapt` left, under names that changed from version to version.
LOOKUPS = ("IntegerLookup", "StringLookup", "TextVectorization")
ADAPTING = ("Discretization", *LOOKUPS)
STATISTICS = ("moving_mean", "moving_variance", "mean", "variance", "count", "vector_u")
RENORM_STATISTICS = ("moving_stddev", "renorm_mean", "renorm_stddev")
_GATES_IN_KERAS_1 = {"LSTM": "icfo", "ConvLSTM2D": "icfo", "GRU": "zrh"}


def is_standard(layer: KerasLayer) -> bool:
    if layer.generation == 3 and _NEW_IN_KERAS_3.fullmatch(layer.class_name):
        return True
    telling = _TELLING_SETTINGS.get(layer.class_name, set())
    return bool(_STANDARD.fullmatch(layer.class_name)) and telling <= layer.settings.keys()


def lacks_vocabulary(layer: KerasLayer) -> bool:
    is_lookup = layer.class_name in LOOKUPS and not layer.custom_name
    return is_lookup and not isinstance(layer.settings.get("vocabulary"), list | dict)


def roles_of(layer: KerasLayer) -> list[str] | None:
    """The roles of its own weights, in Keras's order. None if its class does not tell."""
    if layer.wiring or layer.is_op:
        return []
    if layer.custom_name or layer.class_name in ADAPTING:
        return None
    if not _STANDARD.fullmatch(layer.class_name) or layer.settings.get("quantization_config"):
        return None
    return _roles(layer)


def _roles(layer: KerasLayer) -> list[str]:
    name, settings = layer.class_name, layer.settings
    bias = ["bias"] if settings.get("use_bias", True) else []
    matrices = ["kernel", "recurrent_kernel", *bias]
    if re.fullmatch(r"Dense|Conv\dD(Transpose)?|LocallyConnected\dD", name):
        return ["kernel", *bias]
    if name.startswith("DepthwiseConv"):
        return ["depthwise_kernel", *bias]
    if name.startswith("SeparableConv"):
        return ["depthwise_kernel", "pointwise_kernel", *bias]
    if name.startswith("CuDNN") or name.endswith("Cell"):
        return matrices
    if settings.get("has_gate_matrices") and name in _GATES_IN_KERAS_1:
        return [f"cell/{matrix}_{gate}" for gate in _GATES_IN_KERAS_1[name] for matrix in "WUb"]
    if re.fullmatch(r"GRU|LSTM|SimpleRNN|ConvLSTM\dD", name):
        return [f"cell/{role}" for role in matrices]
    if name == "MultiHeadAttention":
        parts = ("query", "key", "value", "output")
        return [f"{part}_dense/{role}" for part in parts for role in ("kernel", *bias)]
    if name.endswith("Attention"):
        scale = ["scale"] if settings.get("use_scale") else []
        return [*scale, "concat_score_weight"] if settings.get("score_mode") == "concat" else scale
    if name.endswith("Normalization"):
        return _roles_of_norm(layer)
    if name == "EinsumDense":
        return ["kernel", "bias"] if settings.get("bias_axes") else ["kernel"]
    return {"Embedding": ["embeddings"], "PReLU": ["alpha"]}.get(name, [])


def _roles_of_norm(layer: KerasLayer) -> list[str]:
    name, settings = layer.class_name, layer.settings
    if name == "Normalization":
        return ["mean", "variance", "count"] if settings.get("mean") is None else []
    if name == "SpectralNormalization":
        return ["vector_u"]
    if name == "UnitNormalization":
        return []
    if settings.get("rms_scaling"):
        return ["gamma"]
    switches = {"gamma": "scale", "beta": "center"}
    roles = [role for role, switch in switches.items() if settings.get(switch, True)]
    if name.endswith("BatchNormalization"):
        roles += ["moving_mean", "moving_variance"]
    return [*roles, *RENORM_STATISTICS] if settings.get("renorm") else roles
