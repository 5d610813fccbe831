"""Qwen2: Llama with a sliding window in some layers. Its biases travel with their matrices."""

from dataclasses import replace
from typing import Any

from frostfire_engine.families import llama


def describe(config: Any) -> dict[str, Any]:
    windows = tuple(config.sliding_window if kind == "sliding_attention" else 0 for kind in config.layer_types)
    return llama.describe(config) | {"windows": windows}


FAMILY = replace(llama.FAMILY, describe=describe)
