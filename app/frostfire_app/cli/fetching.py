"""From what was typed as MODEL to files on this PC."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from frostfire_app.cli import terminal
from frostfire_app.state.home import home
from frostfire_app.state.hub import downloads, preview
from frostfire_app.state.hub.pace import Speedometer
from frostfire_app.state.library.library import Library, NotDownloadedError
from frostfire_app.state.settings import Preferences
from frostfire_app.state.sizes import format_transfer
from frostfire_engine.errors import UserError
from frostfire_engine.protocol import ModelFiles, Options


def library() -> Library:
    """With the window's model folders, mirror, proxy, token and speed limit."""
    preferences = Preferences(home() / "settings.json", Options())
    if preferences.problem:
        terminal.tell(preferences.problem)
    return Library(home(), lambda: preferences.saved)


def pull(model: str, *, original: bool = False) -> ModelFiles:
    models = library()
    with suppress(NotDownloadedError):
        return models.resolve(model, original=original)
    _warn_if_unsupported(models, model)
    progress, speedometer = terminal.ProgressLine(), Speedometer()

    def on_progress(stage: str, done: int, total: int) -> None:
        progress.update(stage, done, total, format_transfer(done, total, speedometer.record(done)))

    try:
        return downloads.pull(models, model, on_progress, original=original)
    finally:
        progress.clear()


@contextmanager
def previewed(model: str, models: Library | None = None) -> Iterator[preview.Preview]:
    with tempfile.TemporaryDirectory(prefix="frostfire-", ignore_cleanup_errors=True) as scratch:
        yield preview.without_download(models or library(), model, Path(scratch))


def _warn_if_unsupported(models: Library, model: str) -> None:
    """Before the weights come, and without forbidding them."""
    with suppress(UserError), previewed(model, models) as found:  # the download gives the same refusal
        try:
            warning = preview.lack_of_fast_path(found.files)
        except UserError as error:
            warning = str(error)
        if warning:
            terminal.tell(warning)
