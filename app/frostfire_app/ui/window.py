"""The window, and the function that runs it."""

import signal
import sys
from collections.abc import Collection, Sequence
from functools import partial
from pathlib import Path

from PySide6.QtCore import QSize, Qt
from PySide6.QtGui import QCloseEvent, QGuiApplication, QIcon, QKeySequence, QShortcut
from PySide6.QtWidgets import QApplication, QMainWindow, QMessageBox, QStackedWidget

from frostfire_app.state import worker
from frostfire_app.state.home import home
from frostfire_app.state.workspace import Workspace
from frostfire_app.ui import theme
from frostfire_app.ui.background import Background, explain
from frostfire_app.ui.chat.page import ChatPage
from frostfire_app.ui.dashboard.page import DashboardPage
from frostfire_app.ui.models.page import ModelsPage
from frostfire_app.ui.rail import Rail
from frostfire_app.ui.settings.page import SettingsPage
from frostfire_app.ui.widgets import Banner, Frame, column, row
from frostfire_engine.errors import UserError
from frostfire_engine.protocol import Options


class MainWindow(QMainWindow):
    def __init__(
        self, folder: Path, options: Options, command: Sequence[str] = worker.COMMAND, named: Collection[str] = ()
    ) -> None:
        background = Background()
        workspace = Workspace(folder, options, background, command, named)
        theme.apply(workspace.preferences.saved.theme)
        super().__init__()
        self.workspace, self._background = workspace, background
        self._closed = self._gpu_problem_told = False
        self._settings_problem_told = ""
        self.setWindowTitle("Frostfire")
        self.setWindowIcon(QIcon(str(theme.RESOURCES / "icons" / "logo.svg")))

        pages = QStackedWidget()
        self._rail = Rail(pages)
        self._chat = ChatPage(workspace, partial(self._rail.show_page, "Models"))
        self._rail.add_page("Chat", self._chat)
        self._rail.add_page("Models", ModelsPage(workspace, partial(self._rail.show_page, "Chat")))
        self._rail.add_page("Dashboard", DashboardPage(workspace))
        self._rail.add_page("Settings", SettingsPage(workspace))
        self._rail.show_page("Chat")
        self._driver_banner, self._engine_banner, self._banner = (Banner(square=True) for _ in range(3))
        content = column(self._driver_banner, self._engine_banner, self._banner, pages, spacing=0, grow=pages)
        self.setCentralWidget(Frame(layout=row(self._rail, content, spacing=0, grow=content)))
        self.setMinimumSize(1000, 560)
        self.resize(QSize(1280, 800).boundedTo(self.screen().availableSize() - QSize(0, 40)))
        QShortcut(QKeySequence.StandardKey.New, self, self._new_chat)
        QShortcut(QKeySequence("Ctrl+Q"), self, self.close)

        background.failed.connect(self.warn)
        workspace.session.reported.add(self._on_reported)
        workspace.changed.add(self._tell_gpu_problem)
        workspace.preferences.changed.add(self._apply_theme)
        QGuiApplication.styleHints().colorSchemeChanged.connect(self._apply_theme)
        workspace.preferences.changed.add(self._tell_settings_problem)
        self._tell_settings_problem()

    def warn(self, text: str) -> None:
        self._banner.say(text, warning=True)

    def closeEvent(self, event: QCloseEvent) -> None:
        if not self._closed:
            self._closed = True
            self.hide()  # the worker may take a moment to go
            self._background.close()
            self.workspace.close()

    def _new_chat(self) -> None:
        self._rail.show_page("Chat")
        self._chat.new_chat()

    def _apply_theme(self) -> None:
        theme.apply(self.workspace.preferences.saved.theme)

    def _tell_settings_problem(self) -> None:
        problem = self.workspace.preferences.problem
        if problem and problem != self._settings_problem_told:
            self.warn(problem)
        self._settings_problem_told = problem

    def _tell_gpu_problem(self) -> None:
        machine = self.workspace.machine
        if machine and machine.gpu_problem and not self._gpu_problem_told:
            self._gpu_problem_told = True
            self._driver_banner.say(machine.gpu_problem, warning=True)

    def _on_reported(self) -> None:
        report = self.workspace.session.report
        if report is None:
            self._engine_banner.hide()
        else:
            offer = ("Go on with the CPU", self.workspace.go_on_with_cpu) if report.kind == "gpu fault" else None
            self._engine_banner.say(report.text, warning=report.kind != "notice", offer=offer)


def main(options: Options, named: Collection[str] = ()) -> int:
    """`named` lists the options that the command line set."""
    application = QApplication(sys.argv[:1])
    application.setApplicationName("Frostfire")
    try:
        window = MainWindow(home(), options, named=named)
    except UserError as error:
        refusal = QMessageBox(QMessageBox.Icon.Critical, "Frostfire", str(error))
        refusal.setTextFormat(Qt.TextFormat.PlainText)
        refusal.exec()
        raise
    sys.excepthook = lambda _kind, error, _trace: window.warn(explain(error))  # Qt reports a slot's error here
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # Python's own handler cannot run while Qt waits
    window.show()
    return application.exec()
