"""Qwen3: Qwen2 with a norm on each query and key head."""

from collections.abc import Iterator

from frostfire_engine.families import llama, qwen2
from frostfire_engine.families.family import Family, Layer
from frostfire_engine.kernels.operations import Operation

PARAMETERS = llama.PARAMETERS | {"query_norm": "self_attn.q_norm.weight", "key_norm": "self_attn.k_norm.weight"}


def decoder_layer(layer: Layer) -> Iterator[Operation]:
    yield from llama.attention(layer, layer.array("query_norm"), layer.array("key_norm"))
    yield from llama.feed_forward(layer)


FAMILY = Family(qwen2.describe, decoder_layer, PARAMETERS, "mlp")
