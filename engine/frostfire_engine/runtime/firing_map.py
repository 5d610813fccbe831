"""A picture of the neurons in one pass, for the dashboard. Only the passes that are pictured pay for it."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from frostfire_engine.kernels.operations import Glow, Neurons, Operation
from frostfire_engine.protocol import MAP_COLUMNS, MAP_LEVELS
from frostfire_engine.runtime.executor import Sparsify
from frostfire_engine.runtime.split.expert_cache import ExpertCache

CARD_LEVEL = 0.6  # the card reports no firing, but it computes every neuron of its own that a token meets


class FiringMap:
    def __init__(self, sizes: Sequence[int], hot: Sequence[int]) -> None:
        self._sums, self._hot = [np.zeros(size, np.float32) for size in sizes], hot
        self._is_wanted = np.zeros(1, np.int32)

    def tapped(self, sparsify: Sparsify) -> Sparsify:
        def with_glow(number: int, cold: Neurons, first_row: int) -> tuple[list[Operation], Neurons]:
            predictor, sparse = sparsify(number, cold, first_row)
            return predictor, replace(sparse, glow=Glow(self._sums[number][first_row:], self._is_wanted))

        return with_glow

    def watch(self, wanted: bool) -> None:
        self._is_wanted[0] = wanted

    def take(self, cache: ExpertCache | None = None) -> tuple[str, ...]:
        """As Telemetry.firing, of the passes watched since the last call."""
        experts, rows = cache.latest() if cache else {}, []
        for number, (sums, hot) in enumerate(zip(self._sums, self._hot, strict=True)):
            starts = np.arange(MAP_COLUMNS) * len(sums) // MAP_COLUMNS
            strongest = np.nan_to_num(np.maximum.reduceat(sums, starts), posinf=0)
            levels = np.sqrt(strongest / max(strongest.max(), 1e-30))
            on_card, card_levels = starts < hot, np.full(MAP_COLUMNS, CARD_LEVEL)
            if number in experts:
                held, chosen = (it[starts * len(it) // len(sums)] for it in experts[number])
                on_card, card_levels = held, np.where(chosen, 1.0, 0.0)
            steps = np.ceil(np.where(on_card, card_levels, levels) * (MAP_LEVELS - 1))
            rows.append((np.where(on_card, ord("A"), ord("a")) + steps).astype(np.uint8).tobytes().decode())
            sums.fill(0)
        return tuple(rows)
