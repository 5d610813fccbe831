"""What the pass over the source model found. It is kept, so that preparing another mode does not repeat it."""

import zipfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from frostfire_engine.calibrate.drift import Expectations

VERSION = 1
FILE = "statistics.npz"


@dataclass(frozen=True)
class Statistics:
    """Arrays by name. For each matrix: `.smoothing`, `.sensitivity` and, but for down rows, the input's `.mean`.

    For each layer: `.firing` [experts, neurons] and `.uses` [experts]. Under `check.`: `ids` and Expectations' fields.
    """

    arrays: dict[str, np.ndarray]

    def sensitivity(self, matrix: str) -> float:
        return float(self.arrays[f"{matrix}.sensitivity"])

    @property
    def expectations(self) -> Expectations:
        return Expectations(*(self.arrays[f"check.{name}"] for name in ("tokens", "log_probabilities", "weights")))


def save(folder: Path, statistics: Statistics, source: str) -> None:
    unfinished = folder / f"{FILE}.part"
    fields: dict[str, Any] = statistics.arrays | {"version": VERSION, "source": source}
    with unfinished.open("wb") as file:
        np.savez(file, **fields)
    unfinished.replace(folder / FILE)


def load(folder: Path, source: str) -> Statistics | None:
    """None if they must be gathered: they are absent, damaged, or of another version or checkpoint."""
    try:
        with (folder / FILE).open("rb") as file, np.load(file, allow_pickle=False) as saved:
            arrays = dict(saved)
        return Statistics(arrays) if (arrays.pop("version"), arrays.pop("source")) == (VERSION, source) else None
    except (OSError, ValueError, KeyError, EOFError, RuntimeError, zipfile.BadZipFile):
        return None
