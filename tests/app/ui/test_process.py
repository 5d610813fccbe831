"""The window as a process of its own, which can be killed and whose imports can be seen."""

import os
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

from tests.app.ui.user import User, add_model

OPEN_AND_CLOSE = """
import sys
from PySide6.QtCore import QTimer
from frostfire_app.ui import window
from frostfire_engine.protocol import Options

show = window.MainWindow.show
window.MainWindow.show = lambda self: (show(self), QTimer.singleShot(0, self.close))
status = window.main(Options())
print(status, "torch" in sys.modules)
"""

STALL_IN_A_REPLY = """
from PySide6.QtWidgets import QApplication
from frostfire_app.state.home import home
from frostfire_app.ui.window import MainWindow
from frostfire_engine.protocol import Options
from tests.app.ui.user import User, stand_in_command

application = QApplication([])
user = User(MainWindow(home(), Options(), stand_in_command(home())), home())
user.ask("earlier")
user.click("New chat")
user.send("!hold half")
user.wait_for("\\nhalf")
print("writing", flush=True)
application.exec()
"""


def launch(script: str, home: Path) -> subprocess.Popen[str]:
    environment = os.environ | {"FROSTFIRE_HOME": str(home), "PYTHONPATH": os.pathsep.join(sys.path)}
    return subprocess.Popen([sys.executable, "-c", script], env=environment, stdout=subprocess.PIPE, text=True)


def test_main_opens_and_closes_cleanly_without_torch(home: Path) -> None:
    with launch(OPEN_AND_CLOSE, home) as app:
        assert app.communicate()[0].split() == ["0", "False"]
    assert app.returncode == 0


def test_a_kill_in_the_middle_of_a_reply_loses_no_chat(home: Path, start: Callable[..., User]) -> None:
    add_model(home, "acme/parrot")
    with launch(STALL_IN_A_REPLY, home) as app:
        said = app.stdout.readline()
        app.kill()
    assert said == "writing\n"

    user = start()
    conversation = user.workspace.conversation
    chats = conversation.store.chats()
    found = [[message.text for message in conversation.store.path(chat.id)] for chat in chats]
    assert found == [["!hold half", "half"], ["earlier", "earlier"]]
    conversation.open(chats[0].id)
    user.wait_for("Interrupted")
    user.ask("on we go")
    assert user.replies() == ["half", "on we go"]
