"""OPT: ReLU neurons without gating, LayerNorm and learned positions. Preparing the store folds it into Llama's step."""

from typing import Any

from frostfire_engine.families import llama
from frostfire_engine.families.family import Family, Layout, Trunk

PARAMETERS = {
    "attention_norm": "self_attn_layer_norm.weight",
    "query": "self_attn.q_proj.weight",
    "key": "self_attn.k_proj.weight",
    "value": "self_attn.v_proj.weight",
    "output": "self_attn.out_proj.weight",
    "neurons_norm": "final_layer_norm.weight",
    "gate": "fc1.weight",
    "down": "fc2.weight",
}


def describe(config: Any) -> dict[str, Any]:
    head_size = config.hidden_size // config.num_attention_heads
    return {
        "vocabulary": config.vocab_size,
        "hidden": config.hidden_size,
        "heads": config.num_attention_heads,
        "kv_heads": config.num_attention_heads,
        "head_size": head_size,
        "neurons": config.ffn_dim,
        "windows": (0,) * config.num_hidden_layers,
        "max_context": config.max_position_embeddings,
        "epsilon": 1e-5,
        "attention_scale": head_size**-0.5,
        "rope_frequencies": (),
        "activation": llama.ACTIVATIONS[config.activation_function],
        "gated": False,
        "centred_norms": True,
        "learned_positions": True,
    }


def objection(config: dict[str, Any]) -> str | None:
    if not config.get("do_layer_norm_before", True) or config.get("_remove_final_layer_norm"):
        return "OPT models that normalise after each block"
    if config.get("word_embed_proj_dim") not in (None, config.get("hidden_size")):
        return "OPT models whose embeddings are projected"
    return None if config.get("layer_norm_elementwise_affine", True) else "norms without weights"


TRUNK = Trunk(body="decoder", final_norm="final_layer_norm", positions=("embed_positions", 2))
LAYOUT = Layout(PARAMETERS, "fc1", bypassed=("activation_fn", "fc2"))
FAMILY = Family(describe, llama.decoder_layer, lambda _: LAYOUT, TRUNK, objection=objection)
