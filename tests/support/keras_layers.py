"""A use of every standard Keras layer, in groups that are each exported as one model.

A use is `layer(name, *arguments).on(*inputs)`. A library that has no such layer leaves it out.
"""

import dataclasses

import numpy as np

from support.op_table import f32, floats, ints, strings

INPUTS = {
    "vector": floats(2, 6),
    "other_vector": floats(2, 6, low=-1),
    "sequence": floats(2, 7, 4) * f32([[1] * 7, [1] * 5 + [0] * 2])[..., None],
    "other_sequence": floats(2, 5, 4),
    "image": floats(2, 9, 8, 4),
    "volume": floats(2, 5, 6, 4, 2),
    "film": floats(2, 2, 3, 4, 3, 2),
    "photo": floats(2, 16, 12, 3, low=0, high=255).round(),
    "sound": floats(2, 400),
    "ids": ints(2, 7, low=1, dtype="int64") * np.array([[1] * 7, [1] * 4 + [0] * 3]),
    "id": ints(2, 1, dtype="int64"),
    "words": strings([["cat", "dog", ""], ["émeu", "cat", "cat"]]),
    "word": strings([["cat"], ["émeu"]]),
    "text": strings([["The cat, the DOG... and  the Émeu!"], ["a cat"]]),
}

NOT_EXPORTED = {
    "AbstractRNNCell": "a base class",
    "Layer": "a base class",
    "Wrapper": "a base class",
    "InputLayer": "computes nothing, and is in every model",
    "DenseFeatures": "is in the test of feature columns",
    "FlaxLayer": "runs another framework's code",
    "JaxLayer": "runs another framework's code",
    "TorchModuleWrapper": "runs another framework's code",
    "TFSMLayer": "is in the test of a model inside a model",
}


@dataclasses.dataclass(frozen=True)
class Use:
    name: str
    arguments: tuple
    options: dict
    inputs: tuple = ()
    call_options: dict = dataclasses.field(default_factory=dict)
    library: str | None = None

    def on(self, *inputs, **call_options):
        """Inputs are names in INPUTS, other uses, or lists of either."""
        return dataclasses.replace(self, inputs=inputs, call_options=call_options)

    def only(self, library):
        return dataclasses.replace(self, library=library)

    def names(self):
        """The layers of this use, and of those inside it."""
        parts = [*self.arguments, *self.inputs]
        parts += [item for part in parts if isinstance(part, list) for item in part]
        return {self.name}.union(*(part.names() for part in parts if isinstance(part, Use)))

    def suits(self, library):
        known = all(hasattr(library.layers, name) for name in self.names())
        return known and self.library in (None, library.__name__)

    def build(self, library, inputs):
        def resolve(value, named):
            if isinstance(value, list):
                return [resolve(item, named) for item in value]
            if isinstance(value, Use):
                return value.build(library, inputs)
            return inputs[value] if named else value

        made = getattr(library.layers, self.name)(
            *resolve(list(self.arguments), False), **self.options
        )
        return made(*resolve(list(self.inputs), True), **self.call_options) if self.inputs else made


def layer(name, /, *arguments, **options):
    return Use(name, arguments, options)


def each(names, source, *arguments, **options):
    return [layer(name, *arguments, **options).on(source) for name in names.split()]


def spatial(rank, source):
    def ranked(names, *arguments, **options):
        return each(names.replace("#", f"{rank}D"), source, *arguments, **options)

    return [
        *ranked("Conv# Conv#Transpose SeparableConv#", 4, 3, strides=2, padding="same"),
        *ranked("Conv# Conv#Transpose SeparableConv# LocallyConnected#", 2, 2, activation="relu"),
        *ranked("Conv# SeparableConv#", 2, 2, dilation_rate=2),
        *ranked("DepthwiseConv#", 3, depth_multiplier=2, padding="same"),
        *ranked("MaxPooling# AveragePooling#", 3, strides=2, padding="same"),
        *ranked("MaxPooling# AveragePooling# UpSampling# ZeroPadding#", 2),
        *ranked("GlobalMaxPooling# GlobalAveragePooling#"),
        *ranked("AdaptiveMaxPooling# AdaptiveAveragePooling#", 3),
        *ranked("Cropping#", 1),
        *ranked("SpatialDropout#", 0.5),
        *ranked("BatchNormalization"),
    ]


ACTIVATIONS = "elu exponential gelu hard_sigmoid mish selu sigmoid softplus softsign swish tanh"
NEW_ACTIVATIONS = (
    "celu glu hard_shrink hard_silu hard_tanh leaky_relu log_sigmoid log_softmax relu6 "
    "soft_shrink sparse_plus sparse_sigmoid sparsemax squareplus tanh_shrink"
)
PAIR = ["vector", "other_vector"]
MASKED = layer("Masking").on("sequence")
EMBEDDED = layer("Embedding", 10, 4, mask_zero=True).on("ids")
WORDS = ["cat", "the", "dog", "the cat"]
WEIGHTS = [0.5, 1.0, 2.0, 3.0]
INTERPOLATIONS = "bilinear nearest bicubic lanczos3 lanczos5"

AUGMENTATIONS = [
    *each("AugMix CutMix MixUp Mosaic RandAugment RandomColorJitter RandomFlip", "photo"),
    *each("RandomElasticTransform RandomErasing RandomGaussianBlur", "photo"),
    *each("RandomGrayscale RandomInvert RandomPerspective", "photo"),
    *each("RandomBrightness RandomColorDegeneration RandomContrast RandomHue", "photo", 0.3),
    *each("RandomHeight RandomWidth RandomRotation RandomZoom", "photo", 0.3),
    *each("RandomSaturation RandomSharpness RandomShear", "photo", 0.3),
    layer("RandomCrop", 6, 5),
    layer("RandomPosterization", 4),
    layer("RandomTranslation", 0.3, 0.3),
]

GROUPS = {
    "core": [
        *(layer("Activation", name).on("vector") for name in ACTIVATIONS.split()),
        *(layer("Activation", name).on("vector").only("keras") for name in NEW_ACTIVATIONS.split()),
        *each("ELU LeakyReLU PReLU ReLU Softmax ThresholdedReLU", "vector"),
        layer("ReLU", max_value=1.5, negative_slope=0.1, threshold=0.2).on("vector"),
        *each("ActivityRegularization Flatten Identity UnitNormalization", "image"),
        *each("AlphaDropout Dropout GaussianDropout GaussianNoise", "vector", 0.5),
        *each("Add Average Concatenate Maximum Minimum Multiply Subtract", PAIR),
        layer("Dot", 1, normalize=True).on(PAIR),
        layer("Dot", 2).on(["sequence", "other_sequence"]),
        *each("Dense TernaryDense", "sequence", 3),
        layer("EinsumDense", "abc,cde->abde", (7, 2, 3), bias_axes="de").on("sequence"),
        *each("Embedding ReversibleEmbedding", "ids", 10, 3),
        layer("Lambda", lambda x: x[:, ::-2] ** 2).on("vector"),
        layer("Permute", (3, 1, 2)).on("image"),
        layer("RepeatVector", 2).on("vector"),
        layer("Reshape", (-1, 2)).on("image"),
        *each("BatchNormalization LayerNormalization RMSNormalization", "sequence"),
        layer("LayerNormalization", epsilon=1e-12).on("sequence"),
        layer("GroupNormalization", 2).on("image"),
        layer("SpectralNormalization", layer("Dense", 3)).on("vector"),
    ],
    "convolution": [
        *spatial(1, "sequence"),
        *spatial(2, "image"),
        *spatial(3, "volume"),
        layer("Conv1D", 3, 3, padding="causal", dilation_rate=2).on("sequence"),
        layer("Conv2D", 6, 3, groups=2).on("image"),
        layer("UpSampling2D", interpolation="bilinear").on("image"),
    ],
    "attention": [
        *each("Attention AdditiveAttention", [EMBEDDED, "other_sequence"]),
        layer("Attention", use_scale=True, score_mode="concat").on(["sequence", MASKED]),
        layer("MultiHeadAttention", 2, 3).on("sequence", "other_sequence"),
        layer("MultiHeadAttention", 2, 3).on(EMBEDDED, EMBEDDED, use_causal_mask=True),
        layer("MultiHeadAttention", 2, 3).on("image", "image"),
        layer("GroupQueryAttention", 3, 4, 2).on("sequence", "other_sequence"),
        layer("GlobalAveragePooling1D").on(EMBEDDED),
    ],
    "recurrent": [
        *each("SimpleRNN GRU LSTM", "sequence", 3, return_sequences=True, return_state=True),
        layer("GRU", 3, reset_after=False, go_backwards=True).on(MASKED),
        layer("Bidirectional", layer("LSTM", 3, return_sequences=True)).on(EMBEDDED),
        layer("LSTM", 2, unroll=True).on("other_sequence"),
        layer(
            "RNN",
            layer(
                "StackedRNNCells",
                [layer(f"{kind}Cell", 3) for kind in ("SimpleRNN", "GRU", "LSTM")],
            ),
        ).on("sequence"),
        layer("TimeDistributed", layer("Conv2D", 2, 3)).on("volume"),
        layer("ConvLSTM1D", 2, 3, padding="same").on("image"),
        layer("ConvLSTM2D", 2, 3, return_sequences=True).on("volume"),
        layer("ConvLSTM3D", 2, 2).on("film"),
    ],
    "features": [
        *(
            use
            for mode in ("multi_hot", "count")
            for use in [
                layer("CategoryEncoding", 10, output_mode=mode).on("ids"),
                layer("Discretization", [-1.0, 0.0, 1.0], output_mode=mode).on("vector"),
                layer("Hashing", 7, output_mode=mode).on("words"),
                layer("IntegerLookup", vocabulary=[3, 5, 7], output_mode=mode).on("ids"),
                layer("TextVectorization", vocabulary=WORDS, ngrams=2, output_mode=mode).on("text"),
            ]
        ),
        layer("CategoryEncoding", 10, output_mode="one_hot").on("id"),
        layer("Discretization", [-1.0, 0.0, 1.0]).on("vector"),
        layer("HashedCrossing", 11).on(["word", "id"]),
        layer("HashedCrossing", 11, output_mode="one_hot").on(["word", "word"]),
        layer("Hashing", 7, mask_value="", salt=[1, 2]).on("words"),
        layer("Hashing", 7).on("ids"),
        layer("IntegerLookup", vocabulary=[3, 5], num_oov_indices=2, mask_token=0).on("ids"),
        layer("Normalization", mean=1.0, variance=3.0, axis=None).on("vector"),
        layer("StringLookup", vocabulary=WORDS, num_oov_indices=3).on("words"),
        layer("StringLookup", vocabulary=WORDS, output_mode="one_hot").on("word"),
        layer("StringLookup", vocabulary=WORDS, invert=True).on("ids"),
        layer("StringLookup", vocabulary=WORDS, output_mode="tf_idf", idf_weights=WEIGHTS).on(
            "words"
        ),
        layer("TextVectorization", vocabulary=WORDS).on("text"),
        layer("TextVectorization", vocabulary=WORDS, output_sequence_length=4).on("text"),
        layer("TextVectorization", vocabulary=list("thec"), split="character").on("text"),
        layer("TextVectorization", vocabulary=WORDS, output_mode="tf_idf", idf_weights=WEIGHTS).on(
            "text"
        ),
    ],
    "signals": [
        *(layer("Resizing", 7, 15, name).on("photo") for name in INTERPOLATIONS.split()),
        *(
            layer("Resizing", 7, 15, name).on("photo").only("tf_keras")
            for name in ("area", "gaussian", "mitchellcubic")
        ),
        layer("Resizing", 8, 8, crop_to_aspect_ratio=True).on("photo"),
        layer("Resizing", 8, 8, pad_to_aspect_ratio=True).on("photo").only("keras"),
        *each("CenterCrop", "photo", 6, 5),
        layer("CenterCrop", 20, 20).on("photo"),
        layer("Pipeline", [layer("Rescaling", 1 / 255), layer("CenterCrop", 4, 4)]).on("photo"),
        layer("Rescaling", 1 / 127.5, -1).on("photo"),
        *each("AutoContrast Solarization", "photo"),
        # Alone in a functional model, Keras takes this layer for a cycle.
        layer("Pipeline", [layer("Equalization", bins=4)]).on("photo"),
        layer("ContrastLimitedAdaptiveHistogramEqualization", tile_grid_size=(2, 2)).on("photo"),
        layer("MaxNumBoundingBoxes", 2).on("photo"),
        *(use.on("photo", training=False) for use in AUGMENTATIONS),
        layer("MelSpectrogram", 64, 32, num_mel_bins=8).on("sound"),
        *(
            layer("STFTSpectrogram", mode, 32, 16, window=None).on(
                layer("Reshape", (400, 1)).on("sound")
            )
            for mode in ("log", "psd", "stft")
        ),
    ],
    # Unless told otherwise these stay on in an export, drawing from a seed that is saved with it.
    "augmentation": [
        layer("RandomFlip", seed=1).on("image"),
        *each("RandomBrightness RandomContrast RandomRotation RandomZoom", "image", 0.3, seed=1),
        layer("RandomTranslation", 0.3, 0.3, seed=1).on("image"),
    ],
}
