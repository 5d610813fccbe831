"""The orthogonal map that spreads outliers over a whole row, for any width.

It is a run of Walsh-Hadamard transforms over windows of the largest power of two that fits, the last window drawn back
to end with the row. Fixed random signs before each keep overlapping windows from undoing one another.
"""

from functools import cache

import numpy as np
import torch

MAX_WINDOW = 4096


def _windows(width: int) -> list[slice]:
    size = min(1 << width.bit_length() - 1, MAX_WINDOW)
    return [slice(min(start, width - size), min(start + size, width)) for start in range(0, width, size)]


@cache
def _signs(window: int, size: int) -> torch.Tensor:
    mixed = (np.arange(size, dtype=np.uint32) + np.uint32(window * MAX_WINDOW + 1)) * np.uint32(0x9E3779B1)
    mixed = (mixed ^ (mixed >> 15)) * np.uint32(0x85EBCA6B)
    return torch.from_numpy(np.where(mixed >> 31, -1, 1).astype(np.float32))


@cache
def _hadamard(size: int) -> torch.Tensor:
    odd = np.bitwise_count(np.arange(size)[:, None] & np.arange(size)) & 1
    return torch.from_numpy(np.where(odd, -(size**-0.5), size**-0.5).astype(np.float32))


def _transform(rows: torch.Tensor) -> torch.Tensor:
    inner = min(rows.shape[-1], 64)
    grid = rows.unflatten(-1, (-1, inner))
    return (_hadamard(grid.shape[-2]).to(rows) @ (grid @ _hadamard(inner).to(rows))).flatten(-2)


def rotate(rows: torch.Tensor, width: int | None = None) -> torch.Tensor:
    """Rotate the last dimension, after padding it with zeros to `width`."""
    rows = torch.nn.functional.pad(rows, (0, (width or rows.shape[-1]) - rows.shape[-1]))
    for number, window in enumerate(_windows(rows.shape[-1])):
        rows[..., window] = _transform(rows[..., window] * _signs(number, window.stop - window.start).to(rows))
    return rows


def unrotate(rows: torch.Tensor) -> torch.Tensor:
    rows = rows.clone()
    for number, window in reversed(list(enumerate(_windows(rows.shape[-1])))):
        rows[..., window] = _transform(rows[..., window]) * _signs(number, window.stop - window.start).to(rows)
    return rows
