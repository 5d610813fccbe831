"""The Models page: what is on this PC, and how to get more."""

from collections.abc import Callable, Collection
from typing import TypeVar

from PySide6.QtGui import QShowEvent
from PySide6.QtWidgets import QBoxLayout, QGridLayout, QLineEdit, QWidget

from frostfire_app.state.suggestions import SUGGESTIONS
from frostfire_app.state.workspace import Workspace
from frostfire_app.ui.models.cards import DownloadCard, ModelCard, SuggestionCard
from frostfire_app.ui.widgets import STRETCH, Action, Button, Label, ScrollPage, column, discard, row

Card = TypeVar("Card", bound=QWidget)


def _match_cards(cards: dict[str, Card], keys: Collection[str], make: Callable[[str], Card], into: QBoxLayout) -> None:
    """Cards that stay are not rebuilt, so they keep the keyboard's focus."""
    for key in cards.keys() - keys:
        into.removeWidget(cards[key])
        discard(cards.pop(key))
    for index, key in enumerate(keys):
        if key not in cards:
            cards[key] = make(key)
            into.insertWidget(index, cards[key])


class ModelsPage(ScrollPage):
    def __init__(self, workspace: Workspace, show_chat: Action) -> None:
        self._address = QLineEdit(placeholderText="Hugging Face id (owner/name), a model page's address, or a folder")
        self._download = Button("Download", self._on_download, icon="download", kind="primary")
        self._download_rows, self._model_rows = column(spacing=10), column(spacing=10)
        self._none = Label("No models yet. Pick one below, or paste an address above.", "muted", wrap=True)
        self._suggestions = {choice.hub_id: SuggestionCard(workspace.shelf, choice) for choice in SUGGESTIONS}
        grid = QGridLayout()
        grid.setSpacing(10)
        for index, card in enumerate(self._suggestions.values()):
            grid.addWidget(card, *divmod(index, 2))
            grid.setColumnStretch(index % 2, 1)
        here = column(Label("On this PC", "heading"), self._none, self._download_rows, self._model_rows, spacing=10)
        suggested = column(Label("Suggested", "heading"), grid, spacing=10)
        parts = Label("Models", "title"), row(self._address, self._download), here, suggested
        super().__init__(column(*parts, STRETCH, spacing=20, margins=24), 1000)

        self._workspace, self._shelf, self._show_chat = workspace, workspace.shelf, show_chat
        self._download_cards: dict[str, DownloadCard] = {}
        self._model_cards: dict[str, ModelCard] = {}
        self._address.setAccessibleName("Model to download")
        self._address.returnPressed.connect(self._on_download)
        self._address.textChanged.connect(self._refresh)
        workspace.changed.add(self._refresh)
        self._refresh()

    def showEvent(self, event: QShowEvent) -> None:
        super().showEvent(event)
        self._shelf.refresh()  # the command line, or a drive plugged in, may have changed it
        if not event.spontaneous():
            self._address.setFocus()

    def _on_download(self) -> None:
        text = self._address.text()

        def clear(_: object) -> None:
            if self._address.text() == text:
                self._address.clear()

        if text.strip():
            self._shelf.download(text, clear)

    def _refresh(self) -> None:
        shelf = self._shelf
        _match_cards(self._download_cards, shelf.downloads, lambda name: DownloadCard(shelf, name), self._download_rows)
        for name, download in shelf.downloads.items():
            self._download_cards[name].show_download(download)

        downloading = {name.casefold() for name in shelf.downloads}
        models = {model.files.name: model for model in shelf.models if model.files.name.casefold() not in downloading}

        def make_card(name: str) -> ModelCard:
            return ModelCard(self._workspace, models[name], self._show_chat)

        _match_cards(self._model_cards, models, make_card, self._model_rows)
        for name, model in models.items():
            self._model_cards[name].show_model(model)

        self._none.setVisible(shelf.listed and not models and not shelf.downloads)
        self._download.setEnabled(bool(self._address.text().strip()))
        for hub_id, card in self._suggestions.items():
            here = hub_id in models and models[hub_id].status == "ready"
            coming = hub_id in shelf.downloads and not shelf.downloads[hub_id].error
            card.show_state("Downloaded" if here else "Downloading" if coming else "")
