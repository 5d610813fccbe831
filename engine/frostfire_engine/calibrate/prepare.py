"""Writes a store from the checkpoint, its statistics and a width for each matrix."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
import torch

from frostfire_engine.calibrate.source import Source, Weights
from frostfire_engine.calibrate.statistics import Statistics
from frostfire_engine.families.architecture import ATTENTION_ROLES, NEURON_ROLES, Architecture
from frostfire_engine.progress import Report
from frostfire_engine.store.quantize import quantize
from frostfire_engine.store.rows import Matrix
from frostfire_engine.store.store import StoreWriter

BLOCK_WEIGHTS = 1 << 19  # small enough to stay in the processor's cache
FLOAT16_MAX = 65504


def write_store(folder: Path, source: Source, statistics: Statistics, bits: Mapping[str, int], report: Report) -> None:
    model = source.architecture
    with StoreWriter(folder, model) as writer:
        filler = _Filler(writer, model, statistics, bits)
        for number in range(model.layers):
            report("Preparing the weights", number, model.layers + 1)
            with source.layer(number) as (_, weights):
                filler.add_layer(number, weights)
        report("Preparing the weights", model.layers, model.layers + 1)
        filler.add_gain("head_gain", source.final_norm.weight, "head")
        parts = (part for _, block in source.head_blocks() for part in block.split(_block_rows(block)))
        writer.add_matrix("head", (filler.rounded("head", part, None, model.logit_scale) for part in parts))
        for _, block in source.embedding_blocks():
            writer.add("embedding", block.clamp(-FLOAT16_MAX, FLOAT16_MAX).half().numpy())
        writer.finish()


def rank(firing: np.ndarray, uses: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Experts by falling use; each one's neurons by falling firing; and the share of the work that each stands for."""
    experts = np.argsort(-uses, kind="stable")
    neurons = np.argsort(-firing[experts], axis=1, kind="stable")
    impact = firing[0, neurons[0]] if len(uses) == 1 else np.repeat(uses[experts], firing.shape[1])
    return experts, neurons, impact / max(impact.sum(), np.float32(1e-30))


def _block_rows(rows: torch.Tensor) -> int:
    return max(1, BLOCK_WEIGHTS // rows.shape[-1])


class _Filler:
    def __init__(
        self, writer: StoreWriter, model: Architecture, statistics: Statistics, bits: Mapping[str, int]
    ) -> None:
        self._writer, self._model, self._bits = writer, model, bits
        self._found = {name: torch.from_numpy(array) for name, array in statistics.arrays.items()}

    def rounded(self, name: str, rows: torch.Tensor, bias: torch.Tensor | None, scale: float = 1) -> Matrix:
        smoothing, mean = self._found[f"{name}.smoothing"], self._found.get(f"{name}.mean")
        matrix = quantize(rows, self._bits[name], smoothing, mean, bias)
        scaled_bias = None if matrix.bias is None else matrix.bias * scale
        return Matrix(matrix.bits, matrix.packed, matrix.scales * scale, scaled_bias)

    def add_gain(self, name: str, factor: torch.Tensor | float, matrix: str) -> None:
        self._writer.add(name, (factor / self._found[f"{matrix}.smoothing"]).numpy())

    def add_layer(self, number: int, weights: Weights) -> None:
        model, writer = self._model, self._writer
        experts, neurons, impact = rank(self._found[f"{number}.firing"].numpy(), self._found[f"{number}.uses"].numpy())
        order = torch.from_numpy((experts[:, None] * model.neurons + neurons).ravel())
        for role in ATTENTION_ROLES:
            rows, scale = weights[role], model.residual_scale if role == "output" else 1
            self._add_matrix(f"{number}.{role}", rows, weights.get(f"{role}_bias"), torch.arange(len(rows)), scale)
        for role in NEURON_ROLES:
            bias = None if role == "down" else weights.get(f"{role}_bias")
            self._add_matrix(f"{number}.{role}", weights[role].flatten(0, 1).contiguous(), bias, order)
        self.add_gain(f"{number}.attention_gain", weights["attention_norm"], f"{number}.query")
        self.add_gain(f"{number}.output_gain", 1, f"{number}.output")
        self.add_gain(f"{number}.neurons_gain", weights["neurons_norm"], f"{number}.gate")
        self.add_gain(f"{number}.merge_gain", model.residual_scale, f"{number}.down")
        if "down_bias" in weights:
            writer.add(f"{number}.merge_bias", (weights["down_bias"] * model.residual_scale).numpy())
        if "router" in weights:
            writer.add(f"{number}.router", (weights["router"] * weights["neurons_norm"]).numpy()[experts])
        for role in sorted(weights.keys() & {"query_norm", "key_norm"}):
            writer.add(f"{number}.{role}", weights[role].numpy())
        writer.add(f"{number}.impact", impact)
        writer.add(f"{number}.neuron_ids", order.int().numpy())

    def _add_matrix(
        self, name: str, rows: torch.Tensor, bias: torch.Tensor | None, order: torch.Tensor, scale: float = 1
    ) -> None:
        blocks = order.split(_block_rows(rows))
        self._writer.add_matrix(
            name, (self.rounded(name, rows[block], None if bias is None else bias[block], scale) for block in blocks)
        )
