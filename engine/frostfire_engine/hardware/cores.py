"""The cores worth computing on: a thread on an efficiency core holds up all the others at every barrier."""

import ctypes
import struct
import sys
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

import psutil

RELATION_PROCESSOR_CORE = 0
CPUS_PER_WINDOWS_GROUP = 64
# SYSTEM_LOGICAL_PROCESSOR_INFORMATION_EX for a core: Size, EfficiencyClass, then its one GROUP_AFFINITY's Mask, Group
WINDOWS_CORE_RECORD = struct.Struct("<4xIxB22xQH6x")


@dataclass(frozen=True)
class Core:
    cpus: tuple[int, ...]
    speed_class: int  # higher is faster


def performance_cores() -> list[tuple[int, ...]]:
    """One entry per physical performance core that this process may use, holding its logical CPU numbers."""
    allowed = psutil.Process().cpu_affinity()
    if sys.platform == "win32":
        return fastest(windows_cores(_windows_core_records()), allowed)
    return fastest(linux_cores(Path("/sys/devices"), allowed), allowed)


def fastest(cores: Iterable[Core], allowed: list[int]) -> list[tuple[int, ...]]:
    usable = {cpus: core.speed_class for core in cores if (cpus := tuple(cpu for cpu in core.cpus if cpu in allowed))}
    best = max(usable.values())
    return sorted(cpus for cpus, speed_class in usable.items() if speed_class == best)


def linux_cores(devices: Path, cpus: Iterable[int]) -> Iterator[Core]:
    performant = _read_cpu_list(devices / "cpu_core/cpus")  # only Intel's hybrid processors have this file
    for cpu in cpus:
        siblings = _read_cpu_list(devices / f"system/cpu/cpu{cpu}/topology/thread_siblings_list")
        yield Core(siblings or (cpu,), speed_class=int(cpu in performant))


def windows_cores(records: bytes) -> Iterator[Core]:
    offset = 0
    while offset < len(records):
        size, speed_class, mask, group = WINDOWS_CORE_RECORD.unpack_from(records, offset)
        first = group * CPUS_PER_WINDOWS_GROUP
        yield Core(tuple(first + bit for bit in range(CPUS_PER_WINDOWS_GROUP) if mask >> bit & 1), speed_class)
        offset += size


def _read_cpu_list(path: Path) -> tuple[int, ...]:
    """Reads `0-3,8`. Sandboxes leave these files out."""
    text = path.read_text("ascii").strip() if path.exists() else ""
    spans = [span.split("-") for span in text.split(",") if span]
    return tuple(cpu for span in spans for cpu in range(int(span[0]), int(span[-1]) + 1))


if sys.platform == "win32":

    def _windows_core_records() -> bytes:
        query = ctypes.WinDLL("kernel32", use_last_error=True).GetLogicalProcessorInformationEx
        size = ctypes.c_ulong(0)
        query(RELATION_PROCESSOR_CORE, None, ctypes.byref(size))  # fails, and says how much room it needs
        records = ctypes.create_string_buffer(size.value)
        if not query(RELATION_PROCESSOR_CORE, records, ctypes.byref(size)):
            raise ctypes.WinError(ctypes.get_last_error())
        return records.raw[: size.value]
