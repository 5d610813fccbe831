"""A safetensors file written in pieces. The format's own library wants every tensor in memory at once."""

import json
import math
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch

from frostfire_engine.checkpoints.stored import TYPES

Layout = Mapping[str, tuple[torch.dtype, tuple[int, ...]]]
TYPE_NAMES = {dtype: name for name, dtype in TYPES.items()}


class SafetensorsWriter:
    """What is never appended reads as zeros."""

    def __init__(self, path: Path, layout: Layout) -> None:
        entries: dict[str, Any] = {}
        end = 0
        for name, (dtype, shape) in sorted(layout.items(), key=lambda it: -it[1][0].itemsize):  # keeps all aligned
            start, end = end, end + dtype.itemsize * math.prod(shape)
            entries[name] = {"dtype": TYPE_NAMES[dtype], "shape": shape, "data_offsets": (start, end)}
        header = json.dumps({"__metadata__": {"format": "pt"}} | entries).encode()
        header += b" " * (-len(header) % 8)
        self._file = path.open("xb")
        first = self._file.write(len(header).to_bytes(8, "little") + header)
        self._file.truncate(first + end)
        self._positions = {name: first + entry["data_offsets"][0] for name, entry in entries.items()}

    def append(self, name: str, rows: torch.Tensor) -> None:
        self._file.seek(self._positions[name])
        self._positions[name] += self._file.write(rows.contiguous().view(-1).view(torch.uint8).numpy().data)

    def close(self) -> None:
        with self._file:
            self._file.flush()
            os.fsync(self._file.fileno())
