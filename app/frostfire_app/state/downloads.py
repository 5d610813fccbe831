"""Brings a model from the Hub into the library."""

import errno
import shutil
from collections.abc import Callable
from pathlib import Path
from threading import Event

from frostfire_app.state import manifest
from frostfire_app.state.library import Library, NotDownloadedError
from frostfire_app.state.sizes import format_size
from frostfire_engine.errors import UserError
from frostfire_engine.protocol import ModelFiles

OnProgress = Callable[[int, int], None]  # bytes here, bytes in all


def pull(library: Library, model: str, on_progress: OnProgress, cancel: Event | None = None) -> ModelFiles:
    """Resolve `model`, downloading whatever it lacks. Blocks, and calls `on_progress` very often.

    Raises UserError, or CancelledError soon after `cancel` is set; what has arrived is kept for the next pull.
    """
    try:
        return library.resolve(model)
    except NotDownloadedError as missing:
        files = library.download_target(missing.hub_id)

    from filelock import FileLock, Timeout

    try:
        with FileLock(library.home / "locks" / Path(files.checkpoint).name, timeout=0):
            _download(library, files, on_progress, cancel or Event())
    except Timeout as error:
        raise UserError(f"{files.name} is already being downloaded: wait for that to finish.") from error
    except OSError as error:
        remedy = "free some space" if error.errno == errno.ENOSPC else "check that folder"
        raise UserError(
            f"Writing to {library.models_folder} failed ({error.strerror}): {remedy}, then download again to resume."
        ) from error
    return files


def _download(library: Library, files: ModelFiles, on_progress: OnProgress, cancel: Event) -> None:
    from frostfire_app.state import hub, transfer  # a model that is here never pays for importing the Hub's client

    folder = Path(files.checkpoint)
    wanted = hub.describe(files.name)
    if manifest.is_download(folder):
        _drop_outdated(library, files, wanted)
    total = sum(file.size for file in wanted.files)
    here = {file: file.bytes_in(folder) for file in wanted.files}
    library.models_folder.mkdir(parents=True, exist_ok=True)
    _check_space(files.name, folder if folder.exists() else library.models_folder, total - sum(here.values()))
    _begin(folder, wanted)

    for file in wanted.files:

        def on_bytes(count: int, file: manifest.HubFile = file) -> None:
            here[file] = count
            on_progress(sum(here.values()), total)

        if not file.is_in(folder):
            transfer.fetch(wanted, file, folder, on_bytes, cancel)


def _drop_outdated(library: Library, files: ModelFiles, wanted: manifest.Manifest) -> None:
    """The model may have changed on the Hub since the last try, and two revisions must never mix."""
    folder = Path(files.checkpoint)
    begun = manifest.load(folder)
    if begun.revision == wanted.revision:
        return
    for file in begun.files:
        if file.digest is None or file not in wanted.files:
            library.delete_prepared(files)
            (folder / file.name).unlink(missing_ok=True)
            file.part_in(folder).unlink(missing_ok=True)


def _check_space(name: str, folder: Path, needed: int) -> None:
    free = shutil.disk_usage(folder).free
    if needed > free:
        raise UserError(
            f"{name} needs {format_size(needed)} but the drive of {folder} has {format_size(free)} free: "
            "make room, or set FROSTFIRE_HOME to a folder on another drive."
        )


def _begin(folder: Path, wanted: manifest.Manifest) -> None:
    """A new folder appears with its manifest already inside, or it would pass for one of the user's."""
    if folder.exists():
        manifest.save(folder, wanted)
        return
    staging = folder.with_name(f".{folder.name}")
    staging.mkdir(exist_ok=True)
    manifest.save(staging, wanted)
    staging.rename(folder)
