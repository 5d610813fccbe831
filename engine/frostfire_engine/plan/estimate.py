"""What a placement would leave to the CPU, worked out from an architecture before any store exists."""

import numpy as np

from frostfire_engine.families.architecture import NEURON_ROLES, Architecture, Buffers
from frostfire_engine.kernels.cuda import footprint
from frostfire_engine.kernels.operations import Cache
from frostfire_engine.plan import needs
from frostfire_engine.plan.placement import LayerNeeds, Needs, Placement
from frostfire_engine.store.rows import padded


def estimated_needs(model: Architecture, bits_per_weight: float, context: int, budget_bytes: int) -> Needs:
    """With a 16-bit KV cache, and every neuron as busy as the next."""
    shapes = model.matrix_shapes()

    def row_bytes(name: str) -> int:
        return int(padded(shapes[name][1]) * bits_per_weight / 8) + 4

    attention = sum(shapes[f"0.{role}"][0] * row_bytes(f"0.{role}") for role in ("query", "key", "value", "output"))
    neuron_bytes = sum(row_bytes(f"0.{role}") for role in NEURON_ROLES)
    layer = LayerNeeds(
        weight_bytes=attention + (4 * model.experts * model.hidden if model.experts > 1 else 0),
        cache_bytes=context * Cache(0, model.kv_heads, model.head_size, context).position_bytes,
        neuron_bytes=neuron_bytes,
        granule=model.neurons if model.experts > 1 else needs.DENSE_GRANULE,
        impact=np.ones(model.experts * model.neurons, np.float32),
    )
    capacity = needs.capacity_for(budget_bytes)
    buffers = sum(footprint.storage_bytes(buffer, capacity) for buffer in vars(Buffers(model)).values())
    scratch = footprint.neuron_scratch(padded(model.hidden), model.neurons, model.experts_per_token, capacity)
    slot = needs.slot_bytes(layer.granule * neuron_bytes, len(layer.impact) * neuron_bytes, budget_bytes)
    head = model.vocabulary * row_bytes("head")
    return Needs(buffers + sum(scratch.values()), footprint.RING_SLOTS * slot, head, (layer,) * model.layers)


def left_to_cpu(wanted: Needs, placement: Placement, routed_share: float) -> tuple[int, int]:
    """The bytes that stay in RAM, with the KV cache of the CPU's layers, and the weights' bytes that a token reads."""
    whole = wanted.layers[: placement.cpu_layers]
    dense = sum(layer.weight_bytes for layer in whole) + (0 if placement.head_on_card else wanted.head_bytes)
    shares = zip(wanted.layers, placement.hot, strict=True)
    cold = sum((len(layer.impact) - hot) * layer.neuron_bytes for layer, hot in shares)
    return dense + cold + sum(layer.cache_bytes for layer in whole), dense + round(cold * routed_share)
