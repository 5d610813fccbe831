"""What the split executor asks of a card, real or emulated."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from frostfire_engine.kernels.device import Pass, Work
from frostfire_engine.kernels.operations import Buffer, Cache, Neurons, Operation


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


Command = Operation | Send | Fetch | Streamed


class Card(Protocol):
    """Runs programs in the order of their launch, while the caller goes on."""

    @property
    def used_bytes(self) -> int: ...

    def compile(self, commands: Sequence[Command]) -> Any:
        """Upload the weights that are not yet on the card, and release them from RAM."""

    def launch(self, program: Any, trip: Pass) -> None: ...

    def mark(self) -> None:
        """Note this point among the launches."""

    def wait(self) -> None:
        """Block until all that came before the last mark is done."""

    def pinned(self, buffer: Buffer) -> np.ndarray:
        """The host's side of Send and Fetch, [rows, buffer.row_length]. Not to be touched while one is under way."""

    def save_cache(self, cache: Cache, length: int) -> list[np.ndarray]:
        """Waits for all launches, like the methods below."""

    def restore_cache(self, cache: Cache, saved: list[np.ndarray]) -> None: ...

    def work(self) -> Work: ...

    def close(self) -> None: ...
