"""Write tiny random TensorFlow models of transformers 4, each with an input and what it computes.

    python write_models.py FOLDER [MODEL_TYPE or CLASS...]

It needs `transformers<5`, TensorFlow and tf-keras. Without names, it writes every
class of every model type in `TINY`.
"""

import inspect
import re
import sys
import zlib
from pathlib import Path

import numpy as np

# Each is set where the config has it.
SIZES = {
    **dict.fromkeys(["hidden_size", "d_model", "n_embd", "dim", "emb_dim", "embed_dim"], 8),
    **dict.fromkeys(["intermediate_size", "d_ff", "hidden_dim", "ffn_dim", "dff", "d_inner"], 12),
    **dict.fromkeys(["encoder_ffn_dim", "decoder_ffn_dim"], 12),
    **dict.fromkeys(["num_attention_heads", "num_heads", "n_head", "n_heads"], 2),
    **dict.fromkeys(["encoder_attention_heads", "decoder_attention_heads"], 2),
    **dict.fromkeys(["num_hidden_layers", "num_layers", "n_layer", "n_layers"], 1),
    **dict.fromkeys(["encoder_layers", "decoder_layers", "num_decoder_layers"], 1),
    **dict.fromkeys(["max_position_embeddings", "n_positions"], 16),
    **dict.fromkeys(["embedding_size", "d_kv", "d_head", "projection_dim", "patch_size"], 4),
    "vocab_size": 20,
    "image_size": 16,
    "pooler_hidden_size": 8,
    "num_key_value_heads": 1,
}
IDS = {"pad_token_id": 1, "bos_token_id": 0, "eos_token_id": 2, "decoder_start_token_id": 2}
STAGES = {"hidden_sizes": [8, 8], "depths": [1, 1]}
SOUND = {
    "conv_dim": [4, 4],
    "conv_stride": [2, 2],
    "conv_kernel": [4, 3],
    "num_conv_pos_embeddings": 4,
    "num_conv_pos_embedding_groups": 2,
    "classifier_proj_size": 8,
}
PLAIN = (
    "albert bart bert blenderbot blenderbot-small camembert clip ctrl deit distilbert electra gpt2 "
    "marian mbart mistral mpnet mt5 pegasus roberta roberta-prelayernorm roformer t5 tapas vit "
    "xlm-roberta xlnet"
)
# What each model type needs besides.
TINY = {
    **{model_type: {} for model_type in PLAIN.split()},
    "flaubert": {"initializer_range": 0.02, "pad_index": 1},
    "xlm": {"initializer_range": 0.02, "pad_index": 1},
    "xglm": {"attention_heads": 2},
    "data2vec-vision": {
        "num_hidden_layers": 4,
        "out_indices": [1, 2, 3, 4],
        "pool_scales": [1, 2],
        "auxiliary_channels": 4,
        "use_relative_position_bias": True,
    },
    "swiftformer": {"depths": [2, 2], "embed_dims": [4, 8], "downsamples": [True, True]},
    "speech_to_text": {
        "input_feat_per_channel": 8,
        "conv_channels": 8,
        "max_source_positions": 16,
        "max_target_positions": 16,
    },
    "convbert": {"conv_kernel_size": 3},
    "deberta": {"relative_attention": True, "pos_att_type": ["c2p", "p2c"]},
    "deberta-v2": {
        "relative_attention": True,
        "pos_att_type": ["c2p", "p2c"],
        "conv_kernel_size": 3,
        "norm_rel_ebd": "layer_norm",
        "position_buckets": 8,
    },
    "esm": {"position_embedding_type": "rotary", "mask_token_id": 3},
    # As by default. transformers 5 clears a padding token's row when it loads.
    "funnel": {"block_sizes": [1, 1], "pad_token_id": None},
    "gptj": {"rotary_dim": 2},
    "layoutlm": {"max_2d_position_embeddings": 8},
    "led": {
        "attention_window": 4,
        "max_encoder_position_embeddings": 16,
        "max_decoder_position_embeddings": 16,
    },
    "longformer": {"attention_window": 4},
    "mobilebert": {"intra_bottleneck_size": 4, "num_feedforward_networks": 2},
    "opt": {"word_embed_proj_dim": 4},
    "rembert": {"input_embedding_size": 4, "output_embedding_size": 6},
    "convnext": STAGES | {"num_stages": 2},
    "convnextv2": STAGES | {"num_stages": 2},
    "regnet": STAGES | {"groups_width": 4},
    "resnet": STAGES,
    "cvt": {"image_size": 16, "embed_dim": [4, 4, 8], "num_heads": [1, 1, 2], "depth": [1, 1, 1]},
    "mobilevit": {
        "hidden_sizes": [8, 8, 8],
        "neck_hidden_sizes": [8] * 7,
        "image_size": 64,
        "patch_size": 2,
        "aspp_out_channels": 8,
    },
    "segformer": {
        **STAGES,
        "num_encoder_blocks": 2,
        "num_attention_heads": [1, 2],
        "decoder_hidden_size": 8,
        "sr_ratios": [2, 1],
    },
    "swin": {"depths": [1, 1], "num_heads": [1, 2], "window_size": 2},
    "hubert": SOUND,
    "wav2vec2": SOUND,
    "whisper": {
        "num_mel_bins": 8,
        "max_source_positions": 4,
        "max_target_positions": 16,
        "begin_suppress_tokens": None,
    },
}
SINUSOIDAL = ("marian", "pegasus", "roformer", "speech_to_text", "xglm")


def tiny_config(transformers, model_type):
    def shrunk(config):
        return {key: value for key, value in (SIZES | IDS).items() if key in vars(config)}

    usual = transformers.AutoConfig.for_model(model_type)
    parts = {name: shrunk(getattr(usual, name)) for name in usual.sub_configs}
    return type(usual)(**shrunk(usual) | parts | TINY[model_type])


def inputs_for(model, generator):
    def ids(*shape):
        return generator.integers(4, 20, shape).astype("int32")

    def floats(*shape):
        return generator.normal(size=shape).astype("float32")

    config, takes = model.config, inspect.signature(model.call).parameters
    side = getattr(config, "image_size", 16)
    inputs = {
        "input_ids": ids(2, 3, 8) if "MultipleChoice" in type(model).__name__ else ids(2, 8),
        "decoder_input_ids": ids(2, 8),
        "pixel_values": floats(2, 3, side, side),
        "input_values": floats(2, 64),
        "input_features": floats(2, 8, 8),
    }
    inputs["input_ids"][..., [2, 3, -1]] = IDS["eos_token_id"]  # As around a question.
    if type(model).__name__ == "TFLongformerForMultipleChoice":  # Only PyTorch makes up a mask.
        inputs["global_attention_mask"] = (inputs["input_ids"] == IDS["eos_token_id"]).astype("i4")
    return {name: value for name, value in inputs.items() if name in takes}


def write(model_class, config, folder):
    generator, model = np.random.default_rng(0), model_class(config)
    inputs = inputs_for(model, generator)
    model(**inputs)
    for weight in model.weights:
        computed = "embed_positions" in weight.name and config.model_type in SINUSOIDAL
        if weight.dtype.is_floating and "inv_freq" not in weight.name and not computed:
            low = 0.2 if "variance" in weight.name or "gamma" in weight.name else -0.7
            by_name = np.random.default_rng(zlib.crc32(weight.name.encode()))  # Ties share one.
            weight.assign(by_name.uniform(low, 0.7, weight.shape))
    outputs = {
        f"out_{name}": value.numpy()
        for name, value in model(**inputs).items()
        if hasattr(value, "numpy")
    }
    model.save_pretrained(folder)
    np.savez(folder / "run.npz", **inputs, **outputs)


def main(folder, *wanted):
    import transformers
    from transformers.models.auto.configuration_auto import model_type_to_module_name

    for model_type in TINY:
        module = getattr(transformers.models, model_type_to_module_name(model_type))
        for name in dir(module):
            is_model = re.fullmatch(r"TF\w+(Model|For[A-Z]\w+)", name)
            chosen = not wanted or model_type in wanted or name[2:] in wanted
            if is_model and chosen and not re.search("(?i)pretrained|CLIP(Text|Vision)", name):
                try:
                    config = tiny_config(transformers, model_type)
                    write(getattr(module, name), config, Path(folder, name[2:]))
                except Exception as error:
                    print(f"{name} could not be written: {error!r:.200}", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
