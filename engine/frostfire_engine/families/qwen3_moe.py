"""Qwen3's mixture of experts."""

from typing import Any

from frostfire_engine.families import llama, mistral
from frostfire_engine.families.family import Family, Layout

LAYOUT = Layout(llama.NORMS | llama.ATTENTION | llama.HEAD_NORMS | llama.EXPERTS, "mlp.experts")


def describe(config: Any) -> dict[str, Any]:
    experts = llama.experts(config.num_experts, config.num_experts_per_tok, config.moe_intermediate_size)
    return mistral.describe(config) | experts | {"shares_over_all": not config.norm_topk_prob}


def objection(config: dict[str, Any]) -> str | None:
    has_dense_layers = config.get("mlp_only_layers") or config.get("decoder_sparse_step", 1) != 1
    return "mixtures of experts with dense layers among them" if has_dense_layers else None


FAMILY = Family(describe, llama.decoder_layer, lambda _: LAYOUT, objection=objection)
