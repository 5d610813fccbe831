"""Granite's mixture of experts: Llama's attention, routed neurons, and four constant multipliers."""

from typing import Any

from frostfire_engine.families import llama
from frostfire_engine.families.family import Family, Layout

EXPERTS = {
    "router": "block_sparse_moe.router.weight",
    "gate_up": "block_sparse_moe.experts.gate_up_proj",
    "down": "block_sparse_moe.experts.down_proj",
}
LAYOUT = Layout(llama.NORMS | llama.ATTENTION | EXPERTS, "block_sparse_moe.experts")


def describe(config: Any) -> dict[str, Any]:
    multipliers = {
        "attention_scale": config.attention_multiplier,
        "embedding_scale": config.embedding_multiplier,
        "residual_scale": config.residual_multiplier,
        "logit_scale": 1 / config.logits_scaling,
    }
    experts = llama.experts(config.num_local_experts, config.num_experts_per_tok, config.intermediate_size)
    return llama.describe(config) | experts | multipliers


FAMILY = Family(describe, llama.decoder_layer, lambda _: LAYOUT)
