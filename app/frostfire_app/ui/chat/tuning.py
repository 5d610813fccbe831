"""The panel beside a chat: its system prompt, and how words are picked."""

from dataclasses import replace
from functools import partial
from typing import Any

from PySide6.QtWidgets import QPlainTextEdit

from frostfire_app.state.workspace import Workspace
from frostfire_app.ui.fields import Number
from frostfire_app.ui.widgets import STRETCH, Button, Frame, Label, ScrollPage, column, plain_tooltip, row
from frostfire_engine.protocol import Sampling

# Sampling's field, its name, (lowest, highest, step), the word for None, and what it does
CONTROLS = (
    ("temperature", "Temperature", (0, 2, 0.05), "", "Higher is more varied; 0 always takes the likeliest word."),
    ("top_p", "Top-p", (0.01, 1, 0.05), "", "Picks among the likeliest words that add up to this share."),
    ("top_k", "Top-k", (0, 1000, 5), "", "Picks among this many words; 0 is no limit."),
    ("min_p", "Min-p", (0, 1, 0.01), "", "Drops words less likely than this share of the best one."),
    ("repetition_penalty", "Repeat penalty", (1, 2, 0.05), "", "Above 1, words already used get less likely."),
    ("max_tokens", "Longest reply", (0, 1_000_000, 128), "No limit", "In tokens."),
    ("seed", "Seed", (-1, 2**31 - 1, 1), "Random", "The same seed gives the same reply."),
)


class TuningPanel(Frame):
    def __init__(self, workspace: Workspace) -> None:
        super().__init__("panel")
        self._conversation, self._preferences = workspace.conversation, workspace.preferences
        self.setFixedWidth(284)
        self._prompt = QPlainTextEdit(placeholderText="How the model should behave, such as: Answer briefly.")
        self._prompt.setAccessibleName("System prompt")
        self._prompt.setTabChangesFocus(True)
        self._prompt.setFixedHeight(120)
        self._prompt.textChanged.connect(self._on_prompt_edited)
        self._keep = Button("Use for new chats too", self._keep_prompt)
        reset = Button("Reset", lambda: self._preferences.change(sampling=Sampling()), kind="quiet")
        sampling = row(Label("Sampling", "heading"), STRETCH, reset, margins=(0, 10, 0, 0))
        layout = column(Label("System prompt", "heading"), self._prompt, self._keep, sampling, margins=16)
        self._numbers: dict[str, Number] = {}
        for field, name, span, unset, meaning in CONTROLS:
            number = self._numbers[field] = Number(name, span, partial(self._set_sampling, field), unset)
            number.setFixedWidth(120)
            number.setToolTip(plain_tooltip(meaning))
            layout.addLayout(row(Label(name, "muted"), STRETCH, number, spacing=0))
        layout.addStretch(1)
        self.setLayout(row(ScrollPage(layout)))
        self._conversation.changed.add(self._refresh)
        self._preferences.changed.add(self._refresh)
        self._refresh()

    def _refresh(self) -> None:
        if self._prompt.toPlainText() != self._conversation.system_prompt:
            self._prompt.setPlainText(self._conversation.system_prompt)
        self._keep.setEnabled(self._conversation.system_prompt != self._preferences.saved.system_prompt)
        for field, number in self._numbers.items():
            number.show_value(getattr(self._preferences.saved.sampling, field))

    def _on_prompt_edited(self) -> None:
        self._conversation.set_system_prompt(self._prompt.toPlainText())
        self._refresh()

    def _keep_prompt(self) -> None:
        self._preferences.change(system_prompt=self._conversation.system_prompt)

    def _set_sampling(self, field: str, value: Any) -> None:
        self._preferences.change(sampling=replace(self._preferences.saved.sampling, **{field: value}))
