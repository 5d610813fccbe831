"""Granite's mixture of experts: Llama's attention, routed neurons, and four constant multipliers."""

from collections.abc import Iterator
from typing import Any

from frostfire_engine.families import llama
from frostfire_engine.families.family import Family, Layer
from frostfire_engine.kernels.operations import Operation, Route, Routing

PARAMETERS = llama.ATTENTION_PARAMETERS | {
    "router": "block_sparse_moe.router.weight",
    "gate_up": "block_sparse_moe.experts.gate_up_proj",
    "down": "block_sparse_moe.experts.down_proj",
}
RENAMES = {
    "input_linear.weight": "experts.gate_up_proj",
    "output_linear.weight": "experts.down_proj",
    "router.layer.weight": "router.weight",
}


def describe(config: Any) -> dict[str, Any]:
    return llama.describe(config) | {
        "experts": config.num_local_experts,
        "experts_per_token": config.num_experts_per_tok,
        "attention_scale": config.attention_multiplier,
        "embedding_scale": config.embedding_multiplier,
        "residual_scale": config.residual_multiplier,
        "logit_scale": 1 / config.logits_scaling,
    }


def decoder_layer(layer: Layer) -> Iterator[Operation]:
    model, at = layer.model, layer.buffers
    yield from llama.attention(layer)
    yield Route(at.hidden, layer.array("router"), model.epsilon, at.choices, at.shares)
    yield from llama.feed_forward(layer, Routing(at.choices, at.shares, model.neurons))


FAMILY = Family(describe, decoder_layer, PARAMETERS, "block_sparse_moe.experts", RENAMES)
