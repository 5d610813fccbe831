"""Writes a store from the checkpoint, its statistics and a width for each matrix."""

import hashlib
from collections.abc import Iterable, Mapping
from pathlib import Path

import numpy as np
import torch

from frostfire_engine.calibrate.source import Source, Weights
from frostfire_engine.calibrate.statistics import Statistics, rank
from frostfire_engine.families.architecture import ATTENTION_ROLES, Architecture
from frostfire_engine.kernels.reference.rotation import rotate
from frostfire_engine.progress import Report
from frostfire_engine.runtime.skipping import SKETCH_FOLDER
from frostfire_engine.store.quantize import quantize, sketch
from frostfire_engine.store.rows import Matrix, padded
from frostfire_engine.store.store import PROGRESS, Store, StoreWriter

BLOCK_WEIGHTS = 1 << 19  # small enough to stay in the processor's cache
FLOAT16_MAX = 65504
NORM_BEFORE = dict.fromkeys(("query", "key", "value"), "attention_norm") | dict.fromkeys(("gate", "up"), "neurons_norm")


def is_resumable(folder: Path) -> bool:
    """Whether it holds part of a store, which `write_store` goes on with if it is asked for the same one."""
    return (folder / PROGRESS).exists()


def write_store(folder: Path, source: Source, statistics: Statistics, bits: Mapping[str, int], report: Report) -> None:
    """`bits` may also narrow the "embedding", which is float16 otherwise."""
    model = source.architecture
    # A layer is stored with its own scales and order, so it stays right though the statistics were gathered again.
    recipe = source.mark, sorted(bits.items()), sorted(statistics.arrays), statistics.with_chats
    with StoreWriter(folder, model, hashlib.sha256(repr(recipe).encode()).hexdigest()) as writer:
        filler = _Filler(writer, model, statistics, bits)
        for number in range(writer.steps, model.layers):
            report("Preparing the weights", number, model.layers + 1)
            with source.layer(number) as (_, weights):
                filler.add_layer(number, weights)
            writer.keep()
        report("Preparing the weights", model.layers, model.layers + 1)
        filler.add_gain("head_gain", source.final_norm.weight, "head")
        parts = (part for _, block in source.head_blocks() for part in block.split(_block_rows(block.shape[1])))
        shift = getattr(source.final_norm, "bias", None)
        writer.add_matrix("head", (filler.rounded("head", part, None, shift, model.logit_scale) for part in parts))
        filler.add_table("embedding", (block for _, block in source.embedding_blocks()), bits.get("embedding"))
        if source.positions is not None:
            filler.add_table("positions", [source.positions])
        for name, array in statistics.arrays.items():
            if name.startswith("check."):
                writer.add(name, array)
        writer.finish()


def write_sketch(store: Store, report: Report) -> None:
    """Two-bit copies of the gate and up rows, in a store of their own since few plans want them."""
    model, size = store.architecture, _block_rows(store.architecture.hidden)
    with StoreWriter(store.folder / SKETCH_FOLDER, model) as writer:
        for number in range(model.layers):
            report("Sketching the neurons", number, model.layers)
            mean = torch.tensor(store.array(f"{number}.typical_input"))
            for name in (f"{number}.{role}" for role in model.neuron_roles[:-1]):
                matrix = store.matrix(name)
                writer.add_matrix(name, (sketch(matrix[at : at + size], mean) for at in range(0, matrix.rows, size)))
        writer.finish()


def _block_rows(width: int) -> int:
    return max(1, BLOCK_WEIGHTS // width)


class _Filler:
    def __init__(
        self, writer: StoreWriter, model: Architecture, statistics: Statistics, bits: Mapping[str, int]
    ) -> None:
        self._writer, self._model, self._bits = writer, model, bits
        self._found = {name: torch.from_numpy(array) for name, array in statistics.arrays.items()}

    def rounded(
        self,
        name: str,
        rows: torch.Tensor,
        bias: torch.Tensor | None,
        shift: torch.Tensor | None,
        scale: float = 1,
        bits: int | None = None,
    ) -> Matrix:
        """Rows that meet the input of matrix `name`. Their bias takes over the `shift` of the norm before them."""
        smoothing, mean = self._found[f"{name}.smoothing"], self._found.get(f"{name}.mean")
        if shift is not None and mean is not None:
            mean, bias = mean - shift, rows @ shift + (0 if bias is None else bias)
        matrix = quantize(rows, bits or self._bits[name], smoothing, mean, bias)
        scaled_bias = None if matrix.bias is None else matrix.bias * scale
        return Matrix(matrix.bits, matrix.packed, matrix.scales * scale, scaled_bias)

    def add_gain(self, name: str, factor: torch.Tensor | float, matrix: str) -> None:
        self._writer.add(name, (factor / self._found[f"{matrix}.smoothing"]).numpy())

    def add_table(self, name: str, blocks: Iterable[torch.Tensor], bits: int | None = None) -> None:
        centred = (self._centred(rows, -1) for rows in blocks)
        if bits:
            self._writer.add_matrix(name, (quantize(rows, bits, torch.ones(1)) for rows in centred))
            return
        for rows in centred:
            self._writer.add(name, rows.clamp(-FLOAT16_MAX, FLOAT16_MAX).half().numpy())

    def add_layer(self, number: int, weights: Weights) -> None:
        model, writer = self._model, self._writer
        experts, ranked, impact = rank(self._found[f"{number}.firing"].numpy(), self._found[f"{number}.uses"].numpy())
        order, outward = torch.from_numpy(ranked), {"output": 0, "output_bias": 0, "down": -1, "down_bias": 0}
        weights = weights | {
            role: self._centred(weights[role], axis) for role, axis in outward.items() if role in weights
        }
        for role in (*ATTENTION_ROLES, *model.neuron_roles):
            name, rows = f"{number}.{role}", weights[role].flatten(0, -2).contiguous()
            bias = None if role == "down" else weights.get(f"{role}_bias")
            shift = weights.get(f"{NORM_BEFORE[role]}_bias") if role in NORM_BEFORE else None
            scale = model.residual_scale if role == "output" else 1
            blocks = (torch.arange(len(rows)) if role in ATTENTION_ROLES else order).split(_block_rows(rows.shape[1]))
            parts = ((rows.index_select(0, block), None if bias is None else bias[block]) for block in blocks)
            writer.add_matrix(name, (self.rounded(name, *part, shift, scale) for part in parts))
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
        writer.add(f"{number}.neuron_ids", ranked.astype(np.int32))
        writer.add(f"{number}.heads", self._found[f"{number}.heads"].numpy())
        if f"{number}.worth" in self._found:
            self._add_profile(f"{number}.", order, weights.get("neurons_norm_bias"))

    def _add_profile(self, layer: str, order: torch.Tensor, shift: torch.Tensor | None) -> None:
        writer = self._writer
        found = {name.removeprefix(layer): array for name, array in self._found.items() if name.startswith(layer)}
        for name, array in found.items():
            if name.endswith("worth") or name.startswith(("thresholds", "met", "table.")):
                writer.add(layer + name, (array[order] if name.endswith("worth") else array).numpy())
        typical = (found["gate.mean"] - (0 if shift is None else shift)) / found["gate.smoothing"]
        writer.add(layer + "typical_input", rotate(typical, padded(len(typical))).numpy())
        if "network_first" in found:
            first, second = found["network_first"], found["network_second"][order]
            writer.add_matrix(layer + "network_first", [self.rounded(layer + "gate", first, None, shift, bits=8)])
            rounded = quantize(second, 8, torch.ones(len(first)), None, found["network_bias"][order])
            writer.add_matrix(layer + "network_second", [rounded])

    def _centred(self, rows: torch.Tensor, axis: int) -> torch.Tensor:
        """For what is added to the residual."""
        return rows - rows.mean(axis, keepdim=True) if self._model.centred_norms else rows
