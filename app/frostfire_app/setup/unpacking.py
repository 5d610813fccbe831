"""Wheels into a folder of libraries. pip would give no progress, and would need the room twice."""

import os
import shutil
import sys
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path, PurePosixPath
from zipfile import ZipFile, ZipInfo

from frostfire_app.setup.fetching import require_room
from frostfire_engine.errors import UserError
from frostfire_engine.progress import Report

EXECUTABLE = 0o111


def unpack(wheels: Sequence[Path], libraries: Path, report: Report) -> None:
    libraries.mkdir(parents=True, exist_ok=True)
    with ExitStack() as stack:
        archives = [stack.enter_context(ZipFile(wheel)) for wheel in wheels]
        members = [(archive, it, path) for archive in archives for it in archive.infolist() if (path := _place(it))]
        done, total = 0, sum(member.file_size for _, member, _ in members)
        require_room(libraries, total)
        for archive, member, path in members:
            report("Unpacking the engine", done, total)
            target = without_length_limit(libraries / path)
            target.parent.mkdir(parents=True, exist_ok=True)
            with archive.open(member) as source, target.open("wb") as out:
                shutil.copyfileobj(source, out)
            if member.external_attr >> 16 & EXECUTABLE:
                target.chmod(0o755)
            done += member.file_size


def without_length_limit(path: Path) -> Path:
    """Some of torch's paths pass the 260 characters that Windows allows by default."""
    whole = os.fspath(path.absolute())
    if sys.platform != "win32" or whole.startswith("\\\\?\\"):
        return path
    return Path(f"\\\\?\\UNC{whole[1:]}" if whole.startswith("\\\\") else f"\\\\?\\{whole}")


def _place(member: ZipInfo) -> PurePosixPath | None:
    """None for what is not a library's file, such as a command."""
    path = PurePosixPath(member.filename)
    if path.is_absolute() or ".." in path.parts:
        raise UserError(f"A wheel holds the path {member.filename!r}, which leads out of its folder: report this.")
    if member.is_dir():
        return None
    if not path.parts[0].endswith(".data"):
        return path
    return PurePosixPath(*path.parts[2:]) if path.parts[1] in ("purelib", "platlib") else None
