"""The files that will go with the next message."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

from PySide6.QtCore import Signal
from PySide6.QtWidgets import QFileDialog

from frostfire_app.state import attachments
from frostfire_app.state.chats import Attachment
from frostfire_app.state.runner import Runner
from frostfire_app.ui.widgets import (
    STRETCH,
    Action,
    Banner,
    Button,
    Frame,
    Icon,
    ShortLabel,
    column,
    match_widgets,
    row,
)


class Chip(Frame):
    def __init__(self, name: str, remove: Action | None = None) -> None:
        buttons = [Button(f"Remove {name}", remove, icon="close", icon_only=True)] if remove else []
        margins = (8, 0, 0, 0) if remove else (8, 6, 10, 6)
        super().__init__("chip", row(Icon("file", size=16), ShortLabel(name), *buttons, spacing=6, margins=margins))
        self.setMaximumWidth(260)


class AttachmentTray(Frame):
    """Signals: `changed`."""

    changed = Signal()

    def __init__(self, runner: Runner) -> None:
        self._chips_row, self._problem = row(spacing=6), Banner()
        super().__init__(layout=column(self._problem, row(self._chips_row, STRETCH), spacing=6))
        self.files: list[Attachment] = []
        self._runner = runner
        self._reading: list[Path] = []
        self._chips: dict[Attachment | Path, Chip] = {}

    @property
    def is_reading(self) -> bool:
        return bool(self._reading)

    def set_files(self, files: Sequence[Attachment]) -> None:
        """Any that are still being read are given up."""
        self.files, self._reading = list(files), []
        self._problem.hide()
        self._refresh()

    def browse(self) -> None:
        self.add(list(map(Path, QFileDialog.getOpenFileNames(self, "Attach text, code or PDF files")[0])))

    def add(self, paths: Sequence[Path]) -> None:
        self._problem.hide()
        if len(self.files) + len(self._reading) + len(paths) > attachments.MOST_FILES:
            return self.refuse(f"A message takes {attachments.MOST_FILES} files at most: attach fewer.")
        for path in paths:
            self._reading.append(path)
            on_read = partial(self._on_read, path)
            self._runner.run(partial(attachments.read, path), on_read, on_read)
        self._refresh()

    def refuse(self, sentence: str) -> None:
        self._problem.say(sentence, warning=True)

    def _on_read(self, path: Path, result: Attachment | str) -> None:
        if path in self._reading:
            self._reading.remove(path)
            if isinstance(result, str):
                self.refuse(result)
            elif result not in self.files:
                self.files.append(result)
            self._refresh()

    def _remove(self, file: Attachment | Path) -> None:
        self.files, self._reading = [it for it in self.files if it != file], [it for it in self._reading if it != file]
        self._refresh()

    def _refresh(self) -> None:
        def make(file: Attachment | Path) -> Chip:
            return Chip(f"Reading {file.name}" if isinstance(file, Path) else file.name, partial(self._remove, file))

        shown: list[Attachment | Path] = [*self.files, *dict.fromkeys(self._reading)]
        match_widgets(self._chips, shown, make, self._chips_row)
        self.changed.emit()
