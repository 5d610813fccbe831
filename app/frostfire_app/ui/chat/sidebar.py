"""The list of saved chats."""

from PySide6.QtCore import QPoint, QSignalBlocker, Qt
from PySide6.QtGui import QAction, QKeySequence
from PySide6.QtWidgets import QListWidget, QListWidgetItem, QMenu

from frostfire_app.state.workspace import Workspace
from frostfire_app.ui.widgets import STRETCH, Action, Button, Frame, Label, column, plain_tooltip, row

CHAT_ID = Qt.ItemDataRole.UserRole


class Sidebar(Frame):
    def __init__(self, workspace: Workspace, new_chat: Action) -> None:
        super().__init__("sidebar")
        self._conversation, self._new_chat = workspace.conversation, new_chat
        self._deleted: list[int] = []
        self.setFixedWidth(236)

        self._list = QListWidget()
        self._list.setAccessibleName("Saved chats")
        self._list.setUniformItemSizes(True)
        self._list.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        self._list.setEditTriggers(QListWidget.EditTrigger.DoubleClicked)
        self._list.setContextMenuPolicy(Qt.ContextMenuPolicy.CustomContextMenu)
        self._list.customContextMenuRequested.connect(self._on_menu_requested)
        self._list.itemSelectionChanged.connect(self._on_selected)
        self._list.itemChanged.connect(self._on_renamed)
        self._menu = QMenu(self)
        for name, key, act in (("Rename", Qt.Key.Key_F2, self._rename), ("Delete", Qt.Key.Key_Delete, self._delete)):
            action = QAction(name, self._list, shortcut=QKeySequence(key))
            action.setShortcutContext(Qt.ShortcutContext.WidgetShortcut)
            action.triggered.connect(act)
            self._list.addAction(action)
            self._menu.addAction(action)

        self._buttons = (
            Button("Rename chat", self._rename, icon="edit", icon_only=True),
            Button("Delete chat", self._delete, icon="trash", icon_only=True),
        )
        heading = row(Label("Chats", "small"), STRETCH, *self._buttons, spacing=0, margins=(9, 6, 0, 0))
        self._none = Label("Your chats are kept here, on this PC only.", "small", wrap=True)
        self._none.setContentsMargins(9, 0, 9, 0)
        undo = row(Label("Chat deleted"), STRETCH, Button("Undo", self._undo), margins=(12, 6, 6, 6))
        self._undo_bar = Frame("info", undo)
        self._undo_bar.hide()
        new = Button("New chat", new_chat, icon="plus")
        self.setLayout(column(new, heading, self._none, self._list, self._undo_bar, spacing=4, margins=12))

        self._conversation.listed.add(self._list_chats)
        self._conversation.changed.add(self._mark_open_chat)
        self._list_chats()

    def _list_chats(self) -> None:
        chats = self._conversation.store.chats()
        with QSignalBlocker(self._list):
            while self._list.count() > len(chats):
                self._list.takeItem(self._list.count() - 1)
            for index, chat in enumerate(chats):
                item = self._list.item(index) or QListWidgetItem(self._list)
                item.setText(chat.title)
                item.setToolTip(plain_tooltip(chat.title))
                item.setData(CHAT_ID, chat.id)
                item.setFlags(item.flags() | Qt.ItemFlag.ItemIsEditable)
        self._none.setVisible(not chats)
        self._mark_open_chat()

    def _mark_open_chat(self) -> None:
        chat = self._conversation.chat
        ids = [self._list.item(index).data(CHAT_ID) for index in range(self._list.count())]
        with QSignalBlocker(self._list):
            self._list.setCurrentRow(ids.index(chat.id) if chat and chat.id in ids else -1)
        for button in self._buttons:
            button.setEnabled(chat is not None)

    def _on_selected(self) -> None:
        for item in self._list.selectedItems():
            self._conversation.open(item.data(CHAT_ID))

    def _on_menu_requested(self, position: QPoint) -> None:
        if self._list.selectedItems():
            self._menu.popup(self._list.mapToGlobal(position))

    def _rename(self) -> None:
        for item in self._list.selectedItems():
            self._list.editItem(item)

    def _on_renamed(self, item: QListWidgetItem) -> None:
        self._conversation.rename(item.data(CHAT_ID), item.text())

    def _delete(self) -> None:
        if chat := self._conversation.chat:
            self._conversation.set_deleted(chat.id, True)
            self._deleted.append(chat.id)
            self._undo_bar.show()
            self._new_chat()

    def _undo(self) -> None:
        self._conversation.set_deleted(self._deleted[-1], False)
        self._conversation.open(self._deleted.pop())
        self._undo_bar.setVisible(bool(self._deleted))
