"""What a model's prepared folder holds. Light enough for the app to import."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from frostfire_engine import records
from frostfire_engine.errors import UserError
from frostfire_engine.protocol import MODES, Mode

VERSION = 1
REMEDY = "calibrate the model again"


@dataclass(frozen=True)
class Calibration:
    """Written last, so a store without one is unfinished."""

    mode: Mode
    kl: float
    bits_per_weight: float
    kv_bits: Literal[8, 16] = 16
    source: str = ""  # the checkpoint's fingerprint


def store_folder(prepared: Path, mode: Mode, bits: int | None = None) -> Path:
    pinned = bits is not None and (mode, bits) != ("exact", 8)
    return prepared / (f"{bits}-bit" if pinned else mode)


def save_calibration(store: Path, calibration: Calibration) -> None:
    records.save(store / "calibration.json", calibration, VERSION)


def drop_calibration(store: Path) -> None:
    (store / "calibration.json").unlink(missing_ok=True)


def is_calibrated(store: Path) -> bool:
    return (store / "calibration.json").exists()


def load_calibration(store: Path) -> Calibration:
    return records.load(store / "calibration.json", Calibration, VERSION, REMEDY)


def calibrations(prepared: Path) -> list[Calibration]:
    """The modes that are ready to load, most exact first."""
    ready = []
    for mode in MODES:
        try:
            ready.append(load_calibration(store_folder(prepared, mode)))
        except UserError:
            continue
    return ready
