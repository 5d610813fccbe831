"""What a placement would leave to the CPU, worked out from an architecture before any store exists."""

from collections.abc import Mapping
from typing import Literal

import numpy as np

from frostfire_engine.families.architecture import Architecture
from frostfire_engine.families.buffers import Buffers
from frostfire_engine.kernels.cuda import footprint
from frostfire_engine.plan import needs
from frostfire_engine.plan.placement import LayerNeeds, Needs, Placement, solve
from frostfire_engine.plan.profile import DENSE_GRANULE
from frostfire_engine.store.rows import padded, row_bytes


def uniform_bits(model: Architecture, bits: float) -> dict[str, float]:
    return dict.fromkeys(model.matrix_shapes(), bits)


def estimated_needs(
    model: Architecture, bits: Mapping[str, float], context: int, budget_bytes: int, kv_bits: int = 16
) -> Needs:
    """With every neuron as busy as the next."""
    shapes = model.matrix_shapes()

    def size(name: str) -> int:
        return int(row_bytes(shapes[name][1], bits[name]))

    def layer_needs(number: int) -> LayerNeeds:
        layer, memory = model.at(number), model.memory(number, context, kv_bits)
        fixed = sum(rows * size(f"{number}.{role}") for role, (rows, _) in layer.fixed_shapes().items())
        return LayerNeeds(
            weight_bytes=fixed + (4 * model.experts * model.hidden if model.experts > 1 else 0),
            cache_bytes=memory.slots * memory.position_bytes if memory.layer == number else 0,
            neuron_bytes=sum(size(f"{number}.{role}") for role in model.neuron_roles),
            granule=layer.neurons if model.experts > 1 else DENSE_GRANULE,
            impact=np.ones(model.experts * layer.neurons, np.float32),
        )

    layers, capacity = tuple(map(layer_needs, range(model.layers))), needs.capacity_for(budget_bytes)
    neuron_bytes, neurons = max(it.neuron_bytes for it in layers), max(len(it.impact) for it in layers)
    buffers = {it for number in range(model.layers) for it in vars(Buffers(model, number)).values() if it.width}
    scratch = footprint.neuron_scratch(
        padded(model.hidden), neurons // model.experts, model.experts_per_token, capacity
    )
    working = sum(footprint.storage_bytes(buffer, capacity) for buffer in buffers) + sum(scratch.values())
    slot = needs.slot_bytes(layers[0].granule * neuron_bytes, neurons * neuron_bytes, budget_bytes)
    return Needs(working, footprint.RING_SLOTS * slot, model.vocabulary * size("head"), layers)


def left_to_cpu(wanted: Needs, placement: Placement, routed_share: float) -> tuple[int, int]:
    """The bytes that stay in RAM, with the KV cache of the CPU's layers, and the weights' bytes that a token reads."""
    whole = wanted.layers[: placement.cpu_layers]
    dense = sum(layer.weight_bytes for layer in whole) + (0 if placement.head_on_card else wanted.head_bytes)
    shares = zip(wanted.layers, placement.hot, strict=True)
    cold = sum((len(layer.impact) - hot) * layer.neuron_bytes for layer, hot in shares)
    return dense + cold + sum(layer.cache_bytes for layer in whole), dense + round(cold * routed_share)


def cpu_bytes_at(
    model: Architecture, bits: float, context: int, budget_bytes: int, split: Literal["neurons", "layers"] = "neurons"
) -> tuple[int, int]:
    """What the first placement leaves to the CPU, with one width for all weights."""
    wanted = estimated_needs(model, uniform_bits(model, bits), context, budget_bytes)
    return left_to_cpu(wanted, solve(wanted, budget_bytes, split), model.experts_per_token / model.experts)
