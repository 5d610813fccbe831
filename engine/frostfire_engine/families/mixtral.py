"""Mixtral: Mistral with experts."""

from typing import Any

from frostfire_engine.families import llama, mistral
from frostfire_engine.families.family import Family, Layout

LAYOUT = Layout(llama.NORMS | llama.ATTENTION | llama.EXPERTS, "mlp.experts")


def describe(config: Any) -> dict[str, Any]:
    experts = llama.experts(config.num_local_experts, config.num_experts_per_tok, config.intermediate_size)
    return mistral.describe(config) | experts


FAMILY = Family(describe, llama.decoder_layer, lambda _: LAYOUT)
