"""Controls for settings. The wheel scrolls the page past them instead of changing them."""

from collections.abc import Callable, Sequence
from typing import Any

from PySide6.QtCore import QPoint, QSignalBlocker, Qt
from PySide6.QtGui import QWheelEvent
from PySide6.QtWidgets import QCheckBox, QComboBox, QDoubleSpinBox, QStyledItemDelegate


class Choice(QComboBox):
    def __init__(self, name: str, chosen: Callable[[Any], object] = lambda _: None) -> None:
        super().__init__()
        self._choices: list[tuple[str, Any]] = []
        self.setAccessibleName(name)
        self.setItemDelegate(QStyledItemDelegate(self))  # the default one ignores the style sheet
        self.setFocusPolicy(Qt.FocusPolicy.StrongFocus)
        self.setSizeAdjustPolicy(QComboBox.SizeAdjustPolicy.AdjustToContents)
        self.activated.connect(lambda: chosen(self.value()))

    def offer(self, choices: Sequence[tuple[str, Any]], current: Any) -> None:
        """`choices` are pairs of a text and its value."""
        if list(choices) != self._choices:
            self._choices = list(choices)
            self.clear()
            self.addItems([text for text, _ in choices])
        values = [value for _, value in choices]
        if not self.view().isVisible():
            self.setCurrentIndex(values.index(current) if current in values else -1)

    def value(self) -> Any:
        return self._choices[self.currentIndex()][1]

    def wheelEvent(self, event: QWheelEvent) -> None:
        event.ignore()


class Switch(QCheckBox):
    def __init__(self, name: str, text: str, switched: Callable[[bool], object]) -> None:
        super().__init__(text)
        self.setAccessibleName(name)
        self.clicked.connect(lambda: switched(self.isChecked()))

    def hitButton(self, position: QPoint) -> bool:
        return True


class Number(QDoubleSpinBox):
    """With `unset`, the lowest value shows as that word and stands for None. A whole step gives whole numbers."""

    def __init__(
        self, name: str, span: tuple[float, float, float], changed: Callable[[Any], object], unset: str = ""
    ) -> None:
        super().__init__()
        lowest, highest, step = span
        self._kind = int if isinstance(step, int) else float
        self.setAccessibleName(name)
        self.setDecimals(0 if self._kind is int else 2)
        self.setRange(lowest, highest)
        self.setSingleStep(step)
        self.setSpecialValueText(unset)
        self.setKeyboardTracking(False)
        self.setFocusPolicy(Qt.FocusPolicy.StrongFocus)
        self.valueChanged.connect(lambda value: changed(None if unset and value == lowest else self._kind(value)))

    def show_value(self, value: float | None) -> None:
        shown = self.minimum() if value is None else value
        if shown != self.value():  # setting it would wipe what the user is typing
            with QSignalBlocker(self):
                self.setValue(shown)

    def wheelEvent(self, event: QWheelEvent) -> None:
        event.ignore()
