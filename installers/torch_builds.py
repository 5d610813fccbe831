"""Which build of torch suits this PC."""

import os
import re
import subprocess
import sys
from dataclasses import dataclass, replace

import checkout  # noqa: F401
from frostfire_app.setup import choice, pins
from frostfire_app.setup.choice import Card, cuda_for

VERSION = "2.13.0"
# Where the CUDA builds are, one folder each. pip's default index has only CUDA 13, and only for Linux.
CUDA_INDEX = os.environ.get("FROSTFIRE_TORCH_INDEX", "")
GPU_RUNTIMES = {"cu126": "cuda12", "cu130": "cuda13"}
QUERY = ("nvidia-smi", "--query-gpu=compute_cap,driver_version", "--format=csv,noheader")
QUERY_SECONDS = 30


@dataclass(frozen=True)
class Build:
    name: str
    pip_arguments: tuple[str, ...]
    gpu_runtime: str | None = None  # an extra of pyproject.toml
    remark: str | None = None
    pinned: tuple[str, ...] = ()  # runtimes to try in place of pip_arguments


def choose(installed: str | None) -> Build:
    """A CUDA build, once installed, is kept without asking the driver, which is slow and may be in mid-update."""
    for kept, runtime in GPU_RUNTIMES.items():
        if installed == (name := f"{VERSION}+{kept}"):
            return Build(name, (), runtime)
    cuda = cuda_for(cards := find_cards())
    build = build_for(cuda, sys.platform, CUDA_INDEX)
    remark = build.remark or choice.advice(cards, cuda or "cpu", sys.platform)
    return replace(build, remark=remark, pinned=() if build.remark else _pinned_runtimes(cuda))


def _pinned_runtimes(cuda: str | None) -> tuple[str, ...]:
    """None for another Python than the installers', or where only pip can get the best build."""
    pinned = pins.read(sys.platform)
    if sys.version_info[:2] != pins.PYTHON or (cuda or "cpu") not in pinned:
        return ()
    return tuple(choice.runtimes_for(cuda, sys.platform, pinned, has_torch_index=bool(CUDA_INDEX)))


def find_cards() -> list[Card]:
    try:
        answer = subprocess.run(QUERY, stdin=subprocess.DEVNULL, capture_output=True, timeout=QUERY_SECONDS).stdout
    except (OSError, subprocess.TimeoutExpired):
        return []
    rows = re.findall(rb"^(\d+)\.(\d+), (\d+)\.", answer, re.MULTILINE)
    return [Card((int(major), int(minor)), int(driver)) for major, minor, driver in rows]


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
