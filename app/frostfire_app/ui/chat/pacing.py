"""One allowance of time for all the drawing that can wait, renewed at each turn of the event loop."""

import time
from functools import cache

from PySide6.QtCore import QTimer

TURN_SECONDS = 0.006


class _Turn(QTimer):
    def __init__(self) -> None:
        super().__init__(singleShot=True, interval=0)
        self._deadline = 0.0

    def has_time(self) -> bool:
        if not self.isActive():
            self.start()
            self._deadline = time.perf_counter() + TURN_SECONDS
            return True
        return time.perf_counter() < self._deadline


@cache
def this_turn() -> _Turn:
    return _Turn()
