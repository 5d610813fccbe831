"""Qwen3: Qwen2 with a norm on each query and key head."""

from frostfire_engine.families import llama, qwen2
from frostfire_engine.families.family import Family, Layout

LAYOUT = Layout(llama.NORMS | llama.ATTENTION | llama.HEAD_NORMS | llama.NEURONS, "mlp")
FAMILY = Family(qwen2.describe, llama.decoder_layer, lambda _: LAYOUT)
