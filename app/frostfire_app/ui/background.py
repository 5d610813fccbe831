"""The one road for slow work: it runs on a thread, and its result comes back on the UI thread."""

import threading
import traceback
from collections.abc import Callable
from functools import partial
from typing import TypeVar

from PySide6.QtCore import QObject, Qt, Signal

from frostfire_engine.errors import UserError

Result = TypeVar("Result")


def explain(error: BaseException) -> str:
    if isinstance(error, UserError):
        return str(error)
    traceback.print_exception(error)
    return f"Something went wrong ({type(error).__name__}: {error}): try again, and report it if it comes back."


class Background(QObject):
    """Signals: `failed(sentence)`, for an error that no caller asked to handle."""

    failed = Signal(str)
    _posted = Signal(object)

    def __init__(self) -> None:
        super().__init__()
        self._closed = False
        self._posted.connect(self._on_posted, Qt.ConnectionType.QueuedConnection)

    def post(self, action: Callable[[], object]) -> None:
        """From any thread, have the UI thread do this."""
        if not self._closed:
            self._posted.emit(action)

    def run(
        self,
        work: Callable[[], Result],
        done: Callable[[Result], object],
        failed: Callable[[str], object] | None = None,
    ) -> None:
        def work_and_report() -> None:
            try:
                self.post(partial(done, work()))
            except Exception as error:
                self.post(partial(failed or self.failed.emit, explain(error)))

        # A daemon, so that a stalled download cannot keep a closed app alive.
        threading.Thread(target=work_and_report, daemon=True).start()

    def close(self) -> None:
        self._closed = True

    def _on_posted(self, action: Callable[[], object]) -> None:
        if self._closed:
            return
        try:
            action()
        except UserError as error:
            self.failed.emit(str(error))
