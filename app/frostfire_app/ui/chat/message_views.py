"""One message of a chat: the user's question or the model's reply."""

import math

from PySide6.QtCore import QSize, Qt
from PySide6.QtGui import QKeySequence, QShortcut
from PySide6.QtWidgets import QSizePolicy

from frostfire_app.state.chats import ChatMessage, Details
from frostfire_app.state.workspace import Workspace
from frostfire_app.ui import wording
from frostfire_app.ui.chat.composer import MessageEdit
from frostfire_app.ui.chat.markdown_view import MarkdownView
from frostfire_app.ui.chat.text_view import TextView
from frostfire_app.ui.widgets import (
    STRETCH,
    Banner,
    Button,
    CopyButton,
    Frame,
    Icon,
    Label,
    ProgressLine,
    column,
    discard,
    row,
)

BUBBLE_WIDTH = 600
ENDINGS = {None: "Interrupted", "cancelled": "Stopped", "length": "Reached the length limit"}


def summary(details: Details, *, writing: bool) -> str:
    parts = ["Writing" if writing else ENDINGS.get(details.ending, "")]
    if details.decode_tps:
        parts.append(f"{details.decode_tps:.1f} tokens/s" + " (emulated GPU)" * details.emulated)
    if details.first_token_seconds:
        parts.append(f"first token in {details.first_token_seconds:.2f} s")
    if details.tokens and details.ending in ("stop", "length"):  # otherwise the last few went uncounted
        parts.append(f"{details.tokens:,} token" + "s" * (details.tokens != 1))
    return "  ·  ".join(filter(None, parts))


class _VersionSwitcher(Frame):
    def __init__(self, workspace: Workspace, message: ChatMessage, versions: list[int]) -> None:
        show = workspace.conversation.show_version
        earlier = Button("Previous version", lambda: show(message, -1), icon="left", icon_only=True)
        later = Button("Next version", lambda: show(message, 1), icon="right", icon_only=True)
        place = Label(f"{versions.index(message.id) + 1} / {len(versions)}", "small")
        super().__init__(layout=row(earlier, place, later, spacing=0))


class MessageView(Frame):
    def __init__(self, workspace: Workspace, message: ChatMessage) -> None:
        super().__init__()
        self.message = message
        self._workspace = workspace
        self._actions = Frame(layout=(actions := row(spacing=0)))
        self._add_action = actions.addWidget
        self.versions = workspace.conversation.store.versions(message)
        if len(self.versions) > 1:
            self._add_action(_VersionSwitcher(workspace, message, self.versions))

    def refresh(self) -> None:
        raise NotImplementedError


class _QuestionText(TextView):
    """As wide as its longest line, within reason."""

    def __init__(self, text: str) -> None:
        super().__init__("Your message")
        self.ensurePolished()
        self.setPlainText(text)
        lines = text.split("\n")[:200]
        widest = max(self.fontMetrics().horizontalAdvance(line[:400].expandtabs(16)) for line in lines)
        self._width = min(math.ceil(widest) + 4, BUBBLE_WIDTH)
        self.setSizePolicy(QSizePolicy.Policy.Maximum, QSizePolicy.Policy.Fixed)

    def sizeHint(self) -> QSize:
        return QSize(self._width, self.height())

    def minimumSizeHint(self) -> QSize:
        return QSize(1, 1)


class QuestionView(MessageView):
    def __init__(self, workspace: Workspace, message: ChatMessage) -> None:
        super().__init__(workspace, message)
        self._edit_button = Button("Edit message", self._begin_edit, icon="edit", icon_only=True)
        self._add_action(CopyButton("Copy message", lambda: message.text))
        self._add_action(self._edit_button)
        bubble = Frame("bubble", row(_QuestionText(message.text), margins=(14, 10, 12, 10)))
        self._shown = Frame(layout=column(row(STRETCH, bubble), row(STRETCH, self._actions), spacing=2))
        self._editor: Frame | None = None
        self._layout = column(self._shown)
        self.setLayout(self._layout)

    def refresh(self) -> None:
        self._edit_button.setEnabled(self._workspace.answering_model is not None)

    def _begin_edit(self) -> None:
        edit = MessageEdit("Edited message")
        edit.set_text(self.message.text)
        edit.submitted.connect(lambda: self._send(edit.text()))
        send = Button("Send again", edit.submitted.emit, kind="primary")
        buttons = row(STRETCH, Button("Cancel edit", self._end_edit), send)
        self._editor = Frame("composer", column(edit, buttons, margins=12))
        escape = QShortcut(QKeySequence(Qt.Key.Key_Escape), self._editor, self._end_edit)
        escape.setContext(Qt.ShortcutContext.WidgetWithChildrenShortcut)
        self._layout.addWidget(self._editor)
        self._shown.hide()
        edit.setFocus()

    def _end_edit(self) -> None:
        self._shown.show()
        if self._editor:
            discard(self._editor)
            self._editor = None

    def _send(self, text: str) -> None:
        if text.strip() and (model := self._workspace.answering_model):
            self._workspace.conversation.send(model, text, in_place_of=self.message)


class ReplyView(MessageView):
    def __init__(self, workspace: Workspace, message: ChatMessage) -> None:
        super().__init__(workspace, message)
        self._author = Label(kind="small", wrap=True)
        self._notices, self._error = Banner(closable=False), Banner(closable=False)
        self._fold = Button("Reasoning", self.refresh, icon="right", kind="quiet")
        self._fold.setCheckable(True)
        self._reasoning = MarkdownView("Reasoning", muted=True)
        self._aside = Frame("aside", row(self._reasoning, margins=(14, 0, 0, 0)))
        self._text = MarkdownView("Reply")
        self._progress = ProgressLine()
        self._regenerate = Button("Regenerate", self._on_regenerate, icon="retry", icon_only=True)
        self._add_action(CopyButton("Copy reply", lambda: message.text))
        self._add_action(self._regenerate)
        self._summary = Label(kind="small", wrap=True)
        self._summary.setMinimumHeight(self._regenerate.sizeHint().height())  # no jump when the buttons appear
        self._footer = Frame(layout=row(self._actions, self._summary, grow=self._summary))
        heading = row(Icon("logo", size=18), self._author, grow=self._author)
        parts = self._notices, row(self._fold, STRETCH), self._aside, self._text, self._progress, self._error
        self.setLayout(column(heading, *parts, self._footer, spacing=6))

    def refresh(self) -> None:
        message, details = self.message, self.message.details
        writing = message is self._workspace.conversation.reply
        self._author.setText("  ·  ".join(filter(None, [wording.short_name(details.model), details.mode])))
        self._notices.say("\n".join(details.notices))
        self._error.say(details.error, warning=True)

        unfolded = self._fold.isChecked()
        self._fold.setVisible(bool(message.reasoning.strip()))
        self._fold.relabel(
            "Thinking…" if writing and not message.text else "Reasoning", "down" if unfolded else "right"
        )
        self._aside.setVisible(unfolded)
        if unfolded:
            self._reasoning.set_markdown(message.reasoning)
        self._text.setVisible(bool(message.text))
        self._text.set_markdown(message.text)

        job = self._workspace.session.job
        progress = job.progress if writing and job else None
        self._progress.setVisible(progress is not None)
        if progress:
            self._progress.show_progress(progress.stage, progress.done, progress.total)
        self._footer.setVisible(progress is None)
        self._actions.setVisible(not writing)
        self._summary.setText(summary(details, writing=writing))
        self._regenerate.setEnabled(self._workspace.answering_model is not None)

    def _on_regenerate(self) -> None:
        if model := self._workspace.answering_model:
            self._workspace.conversation.regenerate(model, self.message)
