"""Going back in a text. Recurrent layers and sliding windows take back only so much; further needs a saved state."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

from frostfire_engine.kernels.device import Pass
from frostfire_engine.kernels.operations import Memory
from frostfire_engine.runtime.executor import Executor, SavedCache

MARK_BYTES = 512 << 20
FEWEST_MARKS, MOST_MARKS = 2, 16


@dataclass(frozen=True, eq=False)
class Mark:
    first: int  # a pass can start from these states at any position from here
    last: int  # to here
    states: SavedCache


def mark_bytes(states: Iterable[Memory]) -> int:
    return sum(state.slots * state.position_bytes for state in states)


def mark_count(size: int) -> int:
    return min(MOST_MARKS, max(FEWEST_MARKS, MARK_BYTES // size)) if size else 0


class Marks:
    """In a model without such layers, every position can be reached and nothing is saved."""

    def __init__(self, executor: Executor) -> None:
        self._executor, self._most = executor, mark_count(mark_bytes(executor.states))
        self._settled = 0
        self._marks: list[Mark] = []  # in the order of the text

    def latest(self, length: int) -> Mark | None:
        """Cut to a text of this length."""
        mark = next((it for it in reversed(self._marks) if it.first <= length), None)
        return mark and replace(mark, last=min(mark.last, length))

    def reach(self, length: int) -> int:
        """The furthest position up to `length` that a pass can start from."""
        if length >= self._settled:
            return length
        return mark.last if (mark := self.latest(length)) else 0

    def begin(self, trip: Pass) -> None:
        """Before a pass that starts within reach. The pass may then be abandoned halfway."""
        if not self._most:
            return
        start = trip.position
        self._marks = [replace(it, last=min(it.last, start)) for it in self._marks if it.first <= start and start]
        if 0 < start < self._settled:
            self._executor.restore_states(self._marks[-1].states)
            self._settled = self._marks[-1].first
        limits = (state.earliest_start(start, trip.tokens, trip.prompt) for state in self._executor.states)
        self._settled = max(min(self._settled, start), *limits)

    def keep(self, length: int) -> None:
        """Save the states, which have read `length` tokens."""
        if self._most:
            self._marks = [it for it in self._marks if it.first < self._settled][1 - self._most :]
            self._marks.append(Mark(self._settled, length, self._executor.save_states(length)))

    def start_from(self, mark: Mark) -> None:
        """Of another text."""
        self._marks, self._settled = [mark], mark.last + 1
