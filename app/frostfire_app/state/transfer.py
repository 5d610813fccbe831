"""One file from the Hub to the disk: resumed where it stopped, and verified before it gets its name."""

import hashlib
import os
from collections.abc import Callable
from pathlib import Path
from threading import Event

from frostfire_app.state import hub
from frostfire_app.state.manifest import HubFile, Manifest
from frostfire_engine.errors import CancelledError

RETRY_PAUSES_SECONDS: tuple[float, ...] = (0, 1, 4)
SHA256_DIGITS = 64
BLOCK_BYTES = 2**22


def fetch(model: Manifest, file: HubFile, folder: Path, on_bytes: Callable[[int], None], cancel: Event) -> None:
    """Tries again for as long as each try gets further than the ones before it, and a few times more."""

    def report(count: int) -> None:
        on_bytes(count)
        if cancel.is_set():
            raise CancelledError

    (folder / file.name).unlink(missing_ok=True)
    part = file.part_in(folder)
    furthest, pauses = 0, list(RETRY_PAUSES_SECONDS)
    while True:
        try:
            _receive(model, file, part, report)
            _verify(file, part, report)
            part.replace(folder / file.name)
            return
        except hub.TransferError:
            if file.bytes_in(folder) > furthest:
                furthest, pauses = file.bytes_in(folder), list(RETRY_PAUSES_SECONDS)
            if not pauses:
                raise
        if cancel.wait(pauses.pop(0)):
            raise CancelledError


def _receive(model: Manifest, file: HubFile, part: Path, report: Callable[[int], None]) -> None:
    with part.open("ab") as out:
        count = out.tell()
        report(count)
        if count >= file.size:
            return
        with hub.open_file(model, file.name, count) as (count, chunks):
            out.truncate(count)
            for chunk in chunks:
                count += out.write(chunk)
                if count > file.size:
                    break
                report(count)
        out.flush()
        os.fsync(out.fileno())
    if count < file.size:
        raise hub.TransferError(f"{file.name} arrived cut short: download {model.hub_id} again to resume.")


def _verify(file: HubFile, part: Path, report: Callable[[int], None]) -> None:
    is_sha256 = len(file.digest or "") == SHA256_DIGITS
    digest = hashlib.sha256() if is_sha256 else hashlib.sha1(b"blob %d\0" % file.size)
    with part.open("rb") as source:
        while block := source.read(BLOCK_BYTES):
            digest.update(block)
            report(file.size)
    if part.stat().st_size != file.size or file.digest not in (None, digest.hexdigest()):
        part.unlink()
        raise hub.TransferError(f"{file.name} does not match its published checksum: download the model again.")
