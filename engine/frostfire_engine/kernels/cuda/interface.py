"""What the split executor asks of a card, real or emulated."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from frostfire_engine.kernels.device import Pass, Work
from frostfire_engine.kernels.operations import Buffer, Memory, Neurons, Operation, Route


@dataclass(frozen=True)
class Send:
    """Copy the pass's rows from the card to pinned host memory."""

    buffer: Buffer


@dataclass(frozen=True)
class Fetch:
    """Copy the pass's rows from pinned host memory to the card."""

    buffer: Buffer


@dataclass(frozen=True, eq=False)
class Streamed:
    """Compute neurons whose rows stay in RAM and only pass through a slot of the ring. For prompts alone."""

    piece: Neurons
    accumulate: bool
    wanted: np.ndarray | None = None  # bool, by expert: the others cannot be chosen. May change between passes

    def runs(self) -> list[slice]:
        """The rows that have to be copied."""
        if self.wanted is None:
            return [slice(0, self.piece.gate.rows)]
        edges = np.flatnonzero(np.diff(self.wanted, prepend=False, append=False)) * self.piece.expert_size
        return [slice(start, stop) for start, stop in edges.reshape(-1, 2).tolist()]

    @property
    def is_idle(self) -> bool:
        """It would add nothing, and need not clear its target."""
        return self.accumulate and self.wanted is not None and not self.wanted.any()


Command = Operation | Send | Fetch | Streamed


class Card(Protocol):
    """Runs programs in the order of their launch, while the caller goes on."""

    @property
    def used_bytes(self) -> int: ...

    @property
    def can_swap(self) -> bool:
        """Whether `relabel` and `overwrite` may be used."""

    def compile(self, commands: Sequence[Command]) -> Any:
        """Upload the weights that are not yet on the card, and release them from RAM."""

    def launch(self, program: Any, trip: Pass) -> None: ...

    def mark(self) -> None:
        """Note this point among the launches."""

    def wait(self) -> None:
        """Block until all that came before the last mark is done."""

    def pinned(self, buffer: Buffer) -> np.ndarray:
        """The host's side of Send and Fetch, [rows, buffer.row_length]. Not to be touched while one is under way."""

    def relabel(self, route: Route, expert: int, label: int) -> None:
        """Change one of a compiled router's labels for later launches. Does not wait."""

    def overwrite(self, block: Neurons, first_row: int, rows: Neurons) -> None:
        """Replace rows of a compiled block, which no unfinished launch may choose, and return when they are there.

        Launches do not wait for it, and one other thread may call it while they are made.
        """

    def save_cache(self, cache: Memory, length: int) -> list[np.ndarray]:
        """Waits for all launches, like the methods below."""

    def restore_cache(self, cache: Memory, saved: list[np.ndarray]) -> None: ...

    def work(self) -> Work: ...

    def close(self) -> None: ...
