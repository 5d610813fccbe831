"""The torch reference with its matrices kept on a card: slow, and used only where our own kernels cannot be."""

from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np
import torch

from frostfire_engine.kernels.cuda import footprint
from frostfire_engine.kernels.operations import Attend, Operation, Step
from frostfire_engine.kernels.reference.device import ROWS_AT_ONCE, ReferenceDevice
from frostfire_engine.store.residency import release
from frostfire_engine.store.rows import LEVELS, SKETCH_BITS, Matrix, centre

TORCH_BYTES = 256 << 20  # its libraries' workspaces, and what its allocator holds back


def passing_bytes(step: Step, capacity: int) -> int:
    """An upper estimate of the reference's temporaries: widened rows, and attention's scores three times over."""
    attend = next(operation for layer in step.layers for operation in layer if isinstance(operation, Attend))
    scores = attend.query.width // attend.cache.head_size * capacity * attend.cache.context
    return TORCH_BYTES + 16 * ROWS_AT_ONCE * max(step.hidden.width, attend.query.width) + 12 * scores


@dataclass(frozen=True, eq=False)
class ResidentMatrix(Matrix):
    """Holds tensors in place of arrays."""

    def __post_init__(self) -> None:
        """The matrix that it was copied from has been checked."""

    def __getitem__(self, rows: slice | np.ndarray) -> "ResidentMatrix":
        return ResidentMatrix(
            self.bits, self.packed[rows], self.scales[rows], None if self.bias is None else self.bias[rows]
        )

    def integers(self) -> Any:
        packed: Any = self.packed
        if self.bits == 8:
            return packed.float() - centre(8)
        groups = packed.unflatten(1, (-1, 16 * self.bits))
        if self.bits == SKETCH_BITS:
            return torch.stack([groups >> shift & 3 for shift in range(0, 8, 2)], 2).flatten(1) - 1.5
        codes = torch.stack([groups[..., :64] & 15, groups[..., :64] >> 4], 2)
        shifts = torch.arange(8, dtype=torch.uint8, device=packed.device)[:, None]
        for bit in range(4, self.bits):
            plane = groups[..., 16 * bit : 16 * bit + 16].unflatten(2, (2, 1, 8))
            codes |= (plane >> shifts & 1).flatten(3) << bit
        levels = torch.tensor(LEVELS[self.bits], device=packed.device).float() - centre(self.bits)
        return levels[codes.flatten(1).int()]


class PlainDevice(ReferenceDevice):
    def upload(self, operation: Operation) -> Operation:
        changes: dict[str, Any] = {}
        for field in fields(operation):
            if isinstance(matrix := getattr(operation, field.name), Matrix):
                arrays = matrix.packed, matrix.scales, matrix.bias
                tensors: list[Any] = [None if array is None else self._tensor(array) for array in arrays]
                changes[field.name] = ResidentMatrix(matrix.bits, *tensors)
        for array in footprint.weights(operation).values():
            release(array)
        return replace(operation, **changes)

    def close(self) -> None:
        super().close()
        torch.cuda.empty_cache()

    def _tensor(self, array: Any) -> torch.Tensor:
        return array if isinstance(array, torch.Tensor) else super()._tensor(array)
