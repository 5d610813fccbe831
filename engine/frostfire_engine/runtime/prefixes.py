"""Reusing the KV cache after a new turn, an edit, a regeneration or a switch of chats."""

from collections.abc import Sequence
from dataclasses import dataclass

from frostfire_engine.runtime.executor import SavedCache
from frostfire_engine.runtime.model import Model

PARKING_BYTES = 384 << 20
WORTH_PARKING = 32  # tokens


def shared_length(first: Sequence[int], second: Sequence[int]) -> int:
    differences = (at for at, (one, other) in enumerate(zip(first, second, strict=False)) if one != other)
    return next(differences, min(len(first), len(second)))


@dataclass(frozen=True, eq=False)
class _Parked:
    tokens: list[int]
    cache: SavedCache


class Prefixes:
    """Keeps copies of the caches of chats that were left, the most recent for longest."""

    def __init__(self, model: Model, position_bytes: int) -> None:
        self._model, self._room = model, PARKING_BYTES // position_bytes
        self._parked: list[_Parked] = []

    def rewind(self, prompt: Sequence[int]) -> int:
        """Leave in the cache the longest known start of the prompt, short of its last token. Returns its length."""
        model, wanted = self._model, prompt[:-1]
        kept = shared_length(model.tokens, wanted)
        best = max(self._parked, key=lambda parked: shared_length(parked.tokens, wanted), default=None)
        if best and shared_length(best.tokens, wanted) <= kept:
            best = None
        if best and 2 * shared_length(best.tokens, wanted) > len(best.tokens):
            self._parked.remove(best)
        if (length := min(len(model.tokens), self._room)) - kept >= max(WORTH_PARKING, kept):
            while length + sum(len(parked.tokens) for parked in self._parked) > self._room:
                self._parked.pop(0)
            self._parked.append(_Parked(model.tokens[:length], model.executor.save_cache(length)))
        if best:
            model.executor.restore_cache(best.cache)
            model.tokens[:], kept = best.tokens, shared_length(best.tokens, wanted)
        del model.tokens[kept:]
        return kept

    def forget(self) -> None:
        self._parked.clear()
        self._model.tokens.clear()
