"""What state needs from the window in order never to block it."""

from collections.abc import Callable
from typing import Protocol, TypeVar

Result = TypeVar("Result")


class Runner(Protocol):
    def post(self, action: Callable[[], object]) -> None:
        """From any thread, have the UI thread do this."""

    def run(
        self,
        work: Callable[[], Result],
        done: Callable[[Result], object],
        failed: Callable[[str], object] | None = None,
    ) -> None:
        """Do `work` on another thread; the UI thread gets its result, or a sentence on why there is none."""
