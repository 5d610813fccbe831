"""The record that marks a folder as Frostfire's download, and lists what it holds once it is whole."""

import os
from dataclasses import dataclass
from pathlib import Path

from frostfire_engine import records

FILE_NAME = "frostfire-download.json"
VERSION = 1


@dataclass(frozen=True)
class HubFile:
    name: str
    size: int
    digest: str | None  # SHA-256 of a large file, git's blob id of a small one; None if the Hub gave neither

    def is_in(self, folder: Path) -> bool:
        """A file gets its real name only after it has been verified. The user may then edit any but the weights."""
        path = folder / self.name
        return path.is_file() and (path.suffix != ".safetensors" or path.stat().st_size == self.size)

    def part_in(self, folder: Path) -> Path:
        return folder / f"{self.name}.part"

    def bytes_in(self, folder: Path) -> int:
        part = self.part_in(folder)
        return self.size if self.is_in(folder) else part.stat().st_size if part.exists() else 0


@dataclass(frozen=True)
class Manifest:
    hub_id: str
    revision: str
    files: tuple[HubFile, ...]


def is_download(folder: Path) -> bool:
    return os.access(folder / FILE_NAME, os.F_OK)  # unlike Path.exists, never raises


def save(folder: Path, manifest: Manifest) -> None:
    records.save(folder / FILE_NAME, manifest, VERSION)


def load(folder: Path) -> Manifest:
    return records.load(folder / FILE_NAME, Manifest, VERSION, "delete the model and download it again")
