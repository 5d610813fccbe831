"""Mistral: Llama with one sliding window for all layers."""

from dataclasses import replace
from typing import Any

from frostfire_engine.families import llama


def describe(config: Any) -> dict[str, Any]:
    return llama.describe(config) | {"windows": (config.sliding_window or 0,) * config.num_hidden_layers}


FAMILY = replace(llama.FAMILY, describe=describe)
