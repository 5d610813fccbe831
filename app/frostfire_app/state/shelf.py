"""The library as the window sees it: listed, downloaded to and deleted from in the background."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from threading import Event

from frostfire_app.state import downloads
from frostfire_app.state.hub_ids import parse_hub_id
from frostfire_app.state.library import Library, Model
from frostfire_app.state.runner import Runner
from frostfire_app.state.settings import Preferences
from frostfire_app.state.watchers import Watchers
from frostfire_engine.errors import CancelledError, UserError
from frostfire_engine.protocol import ModelFiles


@dataclass
class Download:
    name: str
    done_bytes: int = 0
    total_bytes: int = 0  # 0: not known yet
    error: str = ""
    cancel: Event = field(default_factory=Event)


class Shelf:
    def __init__(self, library: Library, preferences: Preferences, runner: Runner) -> None:
        self.changed = Watchers()
        self.listed = False  # until then, an empty list does not mean that there are no models
        self.models: list[Model] = []
        self.downloads: dict[str, Download] = {}  # running or failed
        self.deleting: set[str] = set()
        self._library, self._preferences, self._runner = library, preferences, runner
        self._listings_begun = self._listing_shown = 0

    @property
    def ready(self) -> list[Model]:
        return [model for model in self.models if model.status == "ready" and model.files.name not in self.deleting]

    @property
    def chosen(self) -> Model | None:
        """The model that answers: the last one chosen if it is still here, or else the first."""
        ready = self.ready
        last = [model for model in ready if model.files.name == self._preferences.saved.model]
        return next(iter(last + ready), None)

    def refresh(self, then: Callable[[], object] = lambda: None) -> None:
        self._listings_begun += 1
        listing = self._listings_begun

        def on_listed(models: list[Model]) -> None:
            if listing > self._listing_shown:
                self.models, self.listed, self._listing_shown = models, True, listing
            try:
                then()
            finally:
                self.changed.tell()

        self._runner.run(self._library.models, on_listed)

    def download(self, text: str, then: Callable[[ModelFiles], object] = lambda _: None) -> None:
        """`text` is whatever the user typed: an id, an address or a folder."""
        name = text.strip()
        with suppress(UserError):  # a folder, or nonsense that `pull` will explain
            name = parse_hub_id(text)
        if name in self.downloads and not self.downloads[name].error:
            return
        self.downloads = {other: running for other, running in self.downloads.items() if not running.error}
        download = self.downloads[name] = Download(name)
        self.changed.tell()

        def on_progress(done: int, total: int) -> None:
            step = max(total // 500, 1)
            moved = total != download.total_bytes or done // step != download.done_bytes // step
            download.done_bytes, download.total_bytes = done, total
            if moved:
                self._runner.post(self.changed.tell)

        def pull() -> ModelFiles | None:
            with suppress(CancelledError):
                return downloads.pull(self._library, name, on_progress, download.cancel)
            return None

        def finish(files: ModelFiles | None) -> None:
            del self.downloads[name]
            if files:
                then(files)

        def on_failed(error: str) -> None:
            download.error = error
            self.changed.tell()
            self.refresh()

        self._runner.run(pull, lambda files: self.refresh(lambda: finish(files)), on_failed)

    def cancel(self, name: str) -> None:
        """Stop a running download, or forget a failed one. What has arrived is kept."""
        self.downloads[name].cancel.set()
        if self.downloads[name].error:
            del self.downloads[name]
        self.changed.tell()

    def delete(self, files: ModelFiles) -> None:
        """The worker must have released the model."""

        def delete() -> None:
            try:
                self._library.delete(files)
            finally:
                self._runner.post(lambda: self.refresh(lambda: self.deleting.discard(files.name)))

        self.deleting.add(files.name)
        self.changed.tell()
        self._runner.run(delete, lambda _: None)
