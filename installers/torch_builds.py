"""Which build of torch suits this PC."""

import os
import re
import subprocess
import sys
from dataclasses import dataclass

VERSION = "2.13.0"
# Where the CUDA builds are, one folder each. pip's default index has only CUDA 13, and only for Linux.
CUDA_INDEX = os.environ.get("FROSTFIRE_TORCH_INDEX", "")
CUDA_13_DRIVER = 580
TURING, BLACKWELL = (7, 5), (10, 0)  # the oldest card of CUDA 13, and the first that CUDA 12.6 does not know
GPU_RUNTIMES = {"cu126": "cuda12", "cu130": "cuda13"}
QUERY = ("nvidia-smi", "--query-gpu=compute_cap,driver_version", "--format=csv,noheader")
QUERY_SECONDS = 30


@dataclass(frozen=True)
class Card:
    compute_capability: tuple[int, int]
    driver: int


@dataclass(frozen=True)
class Build:
    name: str
    pip_arguments: tuple[str, ...]
    gpu_runtime: str | None = None  # an extra of pyproject.toml
    remark: str | None = None


def choose(installed: str | None) -> Build:
    """A CUDA build, once installed, is kept without asking the driver, which is slow and may be in mid-update."""
    for cuda, runtime in GPU_RUNTIMES.items():
        if installed == (name := f"{VERSION}+{cuda}"):
            return Build(name, (), runtime)
    return build_for(cuda_for(find_cards()), sys.platform, CUDA_INDEX)


def find_cards() -> list[Card]:
    try:
        answer = subprocess.run(QUERY, stdin=subprocess.DEVNULL, capture_output=True, timeout=QUERY_SECONDS).stdout
    except (OSError, subprocess.TimeoutExpired):
        return []
    rows = re.findall(rb"^(\d+)\.(\d+), (\d+)\.", answer, re.MULTILINE)
    return [Card((int(major), int(minor)), int(driver)) for major, minor, driver in rows]


def cuda_for(cards: list[Card]) -> str | None:
    if not cards:
        return None
    capabilities = [card.compute_capability for card in cards]
    all_suit_13 = min(capabilities) >= TURING and cards[0].driver >= CUDA_13_DRIVER
    return "cu130" if all_suit_13 or max(capabilities) >= BLACKWELL else "cu126"


def build_for(cuda: str | None, system: str, index: str) -> Build:
    plain = (f"torch=={VERSION}",)
    if cuda is None:
        return Build(VERSION, plain)
    name, runtime = f"{VERSION}+{cuda}", GPU_RUNTIMES[cuda]
    if (system, cuda) == ("linux", "cu130"):
        return Build(name, plain, runtime)
    if index:
        return Build(name, (f"torch=={name}", "--index-url", f"{index.rstrip('/')}/{cuda}"), runtime)
    # Linux's plain torch requires CUDA 13's bindings, so CUDA 12's cannot be installed beside it.
    stopgap_runtime, idle = (None, "Frostfire") if system == "linux" else (runtime, "torch")
    remark = f"{idle} will not use this card until you set FROSTFIRE_TORCH_INDEX (see docs/install.md)."
    return Build(f"{VERSION} in place of {cuda}", plain, stopgap_runtime, remark)
