"""The cost model: seconds, VRAM and KL for each way of running a layer."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from frostfire_engine.families.architecture import Architecture
from frostfire_engine.kernels.cuda.footprint import ALIGNMENT
from frostfire_engine.kernels.operations import DECODE_TOKENS, State
from frostfire_engine.plan.placement import LayerNeeds
from frostfire_engine.plan.profile import LayerProfile, Predictor
from frostfire_engine.plan.solver import Choices
from frostfire_engine.plan.speeds import Speeds, at_width
from frostfire_engine.store.rows import SKETCH_BITS, padded, row_bytes

TYPICAL_POSITION = 300  # tokens in the KV cache, for which speeds are predicted
PREDICTOR_PADDING = 12 * ALIGNMENT


@dataclass(frozen=True)
class Skip:
    predictor: Predictor
    threshold: float


@dataclass(frozen=True)
class Ways(Choices):
    """A layer's choices, with what each stands for."""

    thresholds: np.ndarray
    cpu_bytes: np.ndarray  # of cold rows, and of a predictor on the CPU, for one token
    dense_bytes: np.ndarray  # the same with nothing skipped
    predictors: list[Predictor | None]

    def skip(self, place: int) -> Skip | None:
        predictor = self.predictors[place]
        return Skip(predictor, float(self.thresholds[place])) if predictor else None


@dataclass(frozen=True)
class Costs:
    model: Architecture
    bits: Mapping[str, float]  # by matrix
    kv_bits: int
    context: int
    speeds: Speeds

    def row_bytes(self, name: str) -> float:
        return row_bytes(self._shapes[name][1], self.bits[name])

    @cached_property
    def _shapes(self) -> dict[str, tuple[int, int]]:
        return self.model.matrix_shapes()

    def head_seconds(self, on_card: bool) -> float:
        card, size = self.speeds.card, self.model.vocabulary * self.row_bytes("head")
        return size / (card.bytes_per_second if card and on_card else self._matrix_rate("head"))

    def ways(self, number: int, needs: LayerNeeds, profile: LayerProfile, exact: bool) -> Ways:
        """With `exact`, nothing is skipped but zeros that are known to be zeros."""
        columns, labels = [], []
        for on_card in (False, True) if self.speeds.card else (False,):
            for predictor in self._predictors(profile, on_card, exact):
                sizes = len(profile.hot) - (predictor is not None) if on_card else 1
                levels = 1 if exact or predictor is None else len(profile.thresholds)
                grids = np.broadcast_arrays(*self._grids(number, needs, profile, on_card, predictor))
                columns.append(np.stack([grid[:sizes, :levels].ravel() for grid in grids]))
                labels += [predictor] * columns[-1].shape[1]
        seconds, vram, kl, placed, hot, thresholds, read, dense = np.concatenate(columns, 1)
        whole = np.ceil(vram).astype(np.int64)
        return Ways(seconds, whole, kl, placed > 0, hot.astype(np.int64), thresholds, read, dense, labels)

    @staticmethod
    def _predictors(profile: LayerProfile, on_card: bool, exact: bool) -> Iterator[Predictor | None]:
        yield None
        yield from (predictor for predictor in profile.tables if predictor == "gate" or not exact)
        if on_card and "gate" in profile.tables and profile.met[0] == profile.hot[-1]:  # not for experts
            yield "given gate"

    def _grids(
        self, number: int, needs: LayerNeeds, profile: LayerProfile, on_card: bool, predictor: Predictor | None
    ) -> list[np.ndarray | float]:
        """Over [hot, threshold]: the arrays of Ways."""
        cpu, card = self.speeds.cpu, self.speeds.card
        hot, met = profile.hot[:, None], profile.met[:, None].astype(float)
        dense = np.stack([0 * met, met, met, met])
        kl, *rows = profile.tables["gate" if predictor == "given gate" else predictor] if predictor else dense
        read = dict(zip(("gate", "up", "down"), rows, strict=True))
        cold_bytes = cold_seconds = np.zeros((1, 1))
        neuron_bytes = 0.0
        for role in self.model.neuron_roles:
            size, bits = self.row_bytes(f"{number}.{role}"), self.bits[f"{number}.{role}"]
            count = 0 if (predictor, role) == ("given gate", "gate") else read[role]
            scatter = met * at_width(cpu.scatter, bits) if predictor else 0
            cold_bytes, neuron_bytes = cold_bytes + count * size, neuron_bytes + size
            cold_seconds = cold_seconds + (count + scatter) * size / at_width(cpu.neurons, bits)
        guessing, buffers = self._predictor_bytes(number, profile, predictor)
        attention = self._attention_seconds(number, on_card)
        if card and on_card:
            hot_seconds = (met[0] - met) * neuron_bytes / card.bytes_per_second
            both = np.maximum(hot_seconds, cold_seconds + card.hand_off_seconds * (hot < hot[-1]))
            seconds = attention + guessing / card.bytes_per_second + both
            vram = needs.weight_bytes + needs.cache_bytes + hot * needs.neuron_bytes + guessing + buffers
        else:
            rate = cpu.sketch if predictor == "sketch" else cpu.matrices[-1]
            seconds, vram, cold_bytes = attention + guessing / rate + cold_seconds, 0, cold_bytes + guessing
        return [seconds, vram, kl, on_card, hot, profile.thresholds[None], cold_bytes, met * neuron_bytes]

    def _predictor_bytes(
        self, number: int, profile: LayerProfile, predictor: Predictor | None
    ) -> tuple[np.ndarray | int, np.ndarray | int]:
        """Of its rows, and of its buffers on a card."""
        cold, width = (profile.hot[-1] - profile.hot[:, None]).astype(np.int64), self.model.hidden
        guesses = 4 * DECODE_TOKENS * cold
        if predictor == "given gate":
            return cold * self.row_bytes(f"{number}.gate"), guesses + PREDICTOR_PADDING
        if predictor == "sketch":
            inputs = len(self.model.neuron_roles) - 1
            return inputs * cold * row_bytes(width, SKETCH_BITS), inputs * guesses + PREDICTOR_PADDING
        if predictor == "network":
            rank = padded(profile.network_rank)
            rows = profile.network_rank * row_bytes(width, 8) + cold * row_bytes(rank, 8)
            return rows, guesses + 8 * (DECODE_TOKENS + 1) * rank + PREDICTOR_PADDING
        return 0, 0

    def _attention_seconds(self, number: int, on_card: bool) -> float:
        model, card = self.model, self.speeds.card
        positions = min(TYPICAL_POSITION, self.context, model.windows[number] or self.context)
        memory = model.memory(number, self.context, self.kv_bits)
        cache = 2 * memory.read_bytes if isinstance(memory, State) else positions * memory.position_bytes
        rows = {f"{number}.{role}": count for role, (count, _) in model.at(number).fixed_shapes().items()}
        sizes = {name: count * self.row_bytes(name) for name, count in rows.items()}
        if card and on_card:
            return card.layer_seconds + (sum(sizes.values()) + cache) / card.bytes_per_second
        # Attention is bound by arithmetic, which is the same for both widths.
        wide_cache = cache if isinstance(memory, State) else cache * 16 / self.kv_bits
        return sum(size / self._matrix_rate(name) for name, size in sizes.items()) + wide_cache / self.speeds.cpu.cache

    def _matrix_rate(self, name: str) -> float:
        return at_width(self.speeds.cpu.matrices, self.bits[name])
