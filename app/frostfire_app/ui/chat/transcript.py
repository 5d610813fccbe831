"""The open chat's messages. Only the newest have widgets, and earlier ones get theirs as the user scrolls up."""

import time

from PySide6.QtCore import Qt, QTimer

from frostfire_app.state.chats import ChatMessage
from frostfire_app.state.workspace import Workspace
from frostfire_app.ui.chat.message_views import MessageView, QuestionView, ReplyView
from frostfire_app.ui.widgets import STRETCH, Button, ScrollPage, column, discard, row

WIDTH = 820
PAGE_MESSAGES = 12
FRAME_MILLISECONDS = 33
END_SLACK_PIXELS = 8


class Transcript(ScrollPage):
    def __init__(self, workspace: Workspace) -> None:
        self._earlier = Button("Show earlier messages", self._show_earlier, kind="quiet")
        self._messages = column(spacing=12)
        super().__init__(column(row(STRETCH, self._earlier, STRETCH), self._messages, STRETCH, margins=20), WIDTH)
        self.setAccessibleName("Conversation")
        self.setFocusPolicy(Qt.FocusPolicy.TabFocus)
        self._workspace, self._conversation = workspace, workspace.conversation
        self._views: list[MessageView] = []
        self._first = 0  # the index of the first message that has a view
        self._kept_from_end: int | None = 0  # the distance to hold as the content grows; None holds the top still
        self._redraw = QTimer(self, singleShot=True, interval=FRAME_MILLISECONDS)
        self._redraw.timeout.connect(self._draw_reply)
        self.verticalScrollBar().rangeChanged.connect(self._on_range_changed)
        self.verticalScrollBar().valueChanged.connect(self._on_scrolled)
        self._conversation.changed.add(self._on_path_changed)
        self._conversation.reply_changed.add(self._on_reply_changed)
        workspace.changed.add(self._refresh_all)

    def _view_of(self, message: ChatMessage, index: int) -> MessageView:
        view = (QuestionView if message.role == "user" else ReplyView)(self._workspace, message)
        self._messages.insertWidget(index, view)
        view.refresh()
        return view

    def _on_path_changed(self) -> None:
        messages = self._conversation.messages
        self._first = max(len(messages) - PAGE_MESSAGES, 0)
        reusable = {id(view.message): view for view in self._views}
        wanted = [(message, reusable.pop(id(message), None)) for message in messages[self._first :]]
        for view in reusable.values():
            self._messages.removeWidget(view)
            discard(view)
        self._views = [view or self._view_of(message, index) for index, (message, view) in enumerate(wanted)]
        self._earlier.setVisible(self._first > 0)
        self._kept_from_end = 0
        self._on_range_changed()

    def _show_earlier(self) -> None:
        bar, end = self.verticalScrollBar(), self._first
        self._first = max(end - PAGE_MESSAGES, 0)
        self._kept_from_end = bar.maximum() - bar.value()
        earlier = self._conversation.messages[self._first : end]
        self._views[:0] = [self._view_of(message, index) for index, message in enumerate(earlier)]
        self._earlier.setVisible(self._first > 0)

    def _on_reply_changed(self) -> None:
        if self._conversation.reply is None:
            self._draw_reply()
        elif not self._redraw.isActive():
            self._redraw.start()

    def _draw_reply(self) -> None:
        """One huge table or list is redrawn whole, so the dearer a redraw is, the rarer it gets."""
        began = time.perf_counter()
        if self._kept_from_end:
            self._kept_from_end = None  # the user is reading further up
        for view in self._views[-1:]:
            view.refresh()
        self._redraw.setInterval(max(FRAME_MILLISECONDS, int((time.perf_counter() - began) * 5000)))

    def _refresh_all(self) -> None:
        for view in self._views:
            view.refresh()

    def _on_range_changed(self) -> None:
        if (kept := self._kept_from_end) is not None:
            bar = self.verticalScrollBar()
            bar.setValue(bar.maximum() - kept)
            self._kept_from_end = kept

    def _on_scrolled(self, value: int) -> None:
        from_end = self.verticalScrollBar().maximum() - value
        if from_end != self._kept_from_end:
            self._kept_from_end = 0 if from_end <= END_SLACK_PIXELS else None
            if value == 0 and from_end and self._first:
                self._show_earlier()
