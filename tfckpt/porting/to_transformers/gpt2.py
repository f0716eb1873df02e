"""OpenAI's original GPT-2."""

from collections.abc import Mapping

from tfckpt.porting.ledger import Plan
from tfckpt.porting.to_transformers import folder, vocabularies
from tfckpt.porting.to_transformers.config import Config
from tfckpt_formats.core.boxes import Shape

_ARCHITECTURE = "GPT2LMHeadModel"
_ALIASES = {"n_vocab": "vocab_size", "n_ctx": "n_positions", "num_attention_heads": "n_head"}
_CARRIED = {
    "layer_norm_epsilon": float,
    "resid_pdrop": float,
    "embd_pdrop": float,
    "attn_pdrop": float,
    "bos_token_id": int,
    "eos_token_id": int,
    "pad_token_id": int,
}
_END_OF_TEXT, _END_OF_TEXT_ID = "<|endoftext|>", 50256


def port(plan: Plan, config: Config, names: Mapping[str, str]) -> None:
    config.load(("hparams.json", "config.json"), _ALIASES)
    folder.apply_shipped("gpt2", plan, names)
    sizes = _measure(plan)
    config.require_known(["n_head", "activation_function", *_CARRIED, *sizes])
    folder.require_exactly(plan, _shapes(sizes), _ARCHITECTURE)
    config.require_agrees(sizes)
    heads = config.head_count("n_head", sizes["n_embd"], plan.checkpoint.path, "hparams.json")
    ids = vocabularies.add_byte_pairs(plan, config, sizes["vocab_size"], sizes["n_positions"])
    usual_end = _END_OF_TEXT_ID if sizes["vocab_size"] > _END_OF_TEXT_ID else None
    end = usual_end if ids is None else ids.get(_END_OF_TEXT)
    values = {"model_type": "gpt2", **sizes, "n_head": heads}
    values["activation_function"] = config.activation("activation_function", "gelu_new")
    values |= {"layer_norm_epsilon": 1e-5, "bos_token_id": end, "eos_token_id": end}
    values |= config.given(_CARRIED)
    folder.add_config(plan, _ARCHITECTURE, "AutoModelForCausalLM", values)


def _measure(plan: Plan) -> dict[str, int]:
    words, width = folder.matrix_shape(plan, "transformer.wte.weight")
    return {
        "vocab_size": words,
        "n_positions": folder.matrix_shape(plan, "transformer.wpe.weight")[0],
        "n_embd": width,
        "n_layer": folder.block_count(plan, "transformer.h."),
        "n_inner": folder.matrix_shape(plan, "transformer.h.0.mlp.c_fc.weight")[1],
    }


def _shapes(sizes: dict[str, int]) -> dict[str, Shape]:
    width, inner = sizes["n_embd"], sizes["n_inner"]
    block: dict[str, Shape] = {
        "ln_1": (width,),
        "attn.c_attn": (width, 3 * width),
        "attn.c_proj": (width, width),
        "ln_2": (width,),
        "mlp.c_fc": (width, inner),
        "mlp.c_proj": (inner, width),
    }
    modules = {
        f"transformer.h.{number}.{module}": shape
        for number in range(sizes["n_layer"])
        for module, shape in block.items()
    }
    return folder.with_biases(modules | {"transformer.ln_f": (width,)}, bias_axis=-1) | {
        "transformer.wte.weight": (sizes["vocab_size"], width),
        "transformer.wpe.weight": (sizes["n_positions"], width),
    }
