"""One window for each FROSTFIRE_HOME: a second start raises the first."""

import hashlib
import os
from contextlib import suppress
from pathlib import Path

from PySide6.QtCore import QLockFile, QObject, Signal
from PySide6.QtNetwork import QLocalServer, QLocalSocket

WAIT_MILLISECONDS = 1000


class OnlyWindow(QObject):
    """Signals: `summoned`, when another start has given way to this one."""

    summoned = Signal()

    def __init__(self, home: Path) -> None:
        super().__init__()
        self._name = f"frostfire-{hashlib.sha256(os.fsencode(home.resolve())).hexdigest()[:16]}"
        self._home, self._lock, self._server = home, QLockFile(str(home / "window.lock")), QLocalServer(self)
        self._lock.setStaleLockTime(0)  # only its process's death frees it
        self._server.setSocketOptions(QLocalServer.SocketOption.UserAccessOption)
        self._server.newConnection.connect(self._on_connected)

    def claim(self) -> bool:
        """False: another window has this home, and has been asked to come forward."""
        with suppress(OSError):  # opening the chats will say what is wrong
            self._home.mkdir(parents=True, exist_ok=True)
        if self._lock.tryLock(0) or self._lock.error() != QLockFile.LockError.LockFailedError:
            QLocalServer.removeServer(self._name)
            self._server.listen(self._name)
            return True
        caller = QLocalSocket()
        caller.connectToServer(self._name)
        caller.waitForConnected(WAIT_MILLISECONDS)
        return False

    def release(self) -> None:
        self._server.close()
        self._lock.unlock()

    def _on_connected(self) -> None:
        self._server.nextPendingConnection().deleteLater()
        self.summoned.emit()
