"""From a weight's stored codes and scales back to float32: FP8, MXFP4, and bitsandbytes' int8 and 4 bits."""

import json
import math
from collections.abc import Mapping
from pathlib import Path

import torch

from frostfire_engine.checkpoints.stored import Stored
from frostfire_engine.errors import UserError

FLOAT8 = (torch.float8_e4m3fn, torch.float8_e5m2)
E2M1 = torch.tensor([sign * size for sign in (1, -1) for size in (0, 0.5, 1, 1.5, 2, 3, 4, 6)])
MX_BLOCK, MX_EXPONENT_BIAS = 32, 127
FOUR_BIT_STATES = (".quant_state.bitsandbytes__nf4", ".quant_state.bitsandbytes__fp4")


class Dequantiser:
    """A KeyError names a tensor that is lacking, and a ValueError means sizes that do not agree."""

    def __init__(self, stored: Mapping[str, Stored], scale_block: tuple[int, int] | None) -> None:
        self._stored, self._scale_block = stored, scale_block

    def __contains__(self, name: str) -> bool:
        return name in self._stored or f"{name}_blocks" in self._stored

    def file_of(self, name: str) -> Path:
        return (self._stored.get(f"{name}_blocks") or self._stored[name]).path

    def read(self, name: str, shape: tuple[int, ...], rows: slice) -> torch.Tensor:
        if f"{name}_blocks" in self._stored:
            return self._mxfp4(name, shape, rows)
        for ending in FOUR_BIT_STATES:
            if state := self._stored.get(name + ending):
                return self._four_bit(name, state, shape, rows)
        codes = self._stored[name]
        _expect(codes.shape, shape)
        if codes.dtype in FLOAT8:
            return self._fp8(name, shape, rows)
        if codes.dtype == torch.int8 and name.removesuffix("weight") + "SCB" in self._stored:
            return self._int8(name.removesuffix("weight"), shape, rows)
        if not codes.dtype.is_floating_point:
            raise UserError(f"{codes.path} holds {name} as bare integers: use the model's 16-bit original.")
        return codes.read(rows).float()

    def _int8(self, module: str, shape: tuple[int, ...], rows: slice) -> torch.Tensor:
        codes, peaks, layout = (self._stored.get(module + part) for part in ("weight", "SCB", "weight_format"))
        assert codes and peaks
        _expect(peaks.shape, shape[:1])
        if layout and layout.read().any():
            raise UserError(f"{codes.path} is tiled for one kind of card: use the model's 16-bit original.")
        return codes.read(rows).float().mul_(peaks.read(rows).float()[:, None] / 127)

    def _four_bit(self, name: str, state: Stored, shape: tuple[int, ...], rows: slice) -> torch.Tensor:
        """Blocks run through the flattened matrix, and a byte's high half comes first."""
        settings, packed = json.loads(state.read().numpy().tobytes()), self._stored[name]
        _expect(tuple(settings["shape"]), shape)
        peaks, block = self._stored[f"{name}.absmax"].read(), settings["blocksize"]
        _expect((len(peaks),), (-(-math.prod(shape) // block),))
        if "nested_offset" in settings:
            outer = self._stored[f"{name}.nested_absmax"].read().repeat_interleave(settings["nested_blocksize"])
            peaks = self._stored[f"{name}.nested_quant_map"].read()[peaks.int()] * outer[: len(peaks)]
            peaks += settings["nested_offset"]
        first, last, _ = rows.indices(shape[0])
        start, stop = first * math.prod(shape[1:]), last * math.prod(shape[1:])
        blocks, per_item = slice(start // block, -(-stop // block)), 2 * packed.dtype.itemsize
        items = slice(blocks.start * block // per_item, min(blocks.stop * block // per_item, math.prod(packed.shape)))
        levels = self._stored[f"{name}.quant_map"].read().float()
        pairs = torch.cartesian_prod(levels, levels)[packed.span(items.start, items.stop).view(torch.uint8).int()]
        values = torch.nn.functional.pad(pairs.view(-1), (0, -pairs.numel() % block)).view(-1, block)
        values = values.mul_(peaks[blocks, None].float()).view(-1)
        return values[start % block :][: stop - start].view(last - first, *shape[1:])

    def _fp8(self, name: str, shape: tuple[int, ...], rows: slice) -> torch.Tensor:
        """Scales lie on a grid over the weight: one in all, one a row, or one a block."""
        stored = self._stored.get(f"{name}_scale_inv") or self._stored[f"{name}_scale"]
        scales = stored.read()
        scales = (scales.float() - MX_EXPONENT_BIAS).exp2() if stored.dtype == torch.uint8 else scales.float()
        scales = scales.view(*scales.shape, *[1] * (len(shape) - scales.ndim))
        declared = (*[1] * len(shape), *(self._scale_block or ()))[-len(shape) :]
        for axis, (size, count, block) in enumerate(zip(shape, scales.shape, declared, strict=True)):
            if -(-size // block) != count:
                _expect((size % count,), (0,))
                block = size // count
            if count > 1:
                scales = scales.index_select(axis, torch.arange(size)[slice(None) if axis else rows] // block)
        return self._stored[name].read(rows).float().mul_(scales)

    def _mxfp4(self, name: str, shape: tuple[int, ...], rows: slice) -> torch.Tensor:
        """Stored as [experts, outputs, blocks, bytes] and used as [experts, inputs, outputs]. Low halves come first."""
        blocks, exponents = self._stored[f"{name}_blocks"], self._stored[f"{name}_scales"]
        experts, inputs, outputs = shape
        _expect(blocks.shape, (experts, outputs, inputs // MX_BLOCK, MX_BLOCK // 2))
        _expect(exponents.shape, blocks.shape[:-1])
        chosen, pairs = range(experts)[rows], torch.cartesian_prod(E2M1, E2M1).flip(1)
        result = torch.empty(len(chosen), inputs, outputs)
        for target, expert in zip(result, chosen, strict=True):
            one = slice(expert, expert + 1)
            scales = (exponents.read(one).view(torch.uint8).float() - MX_EXPONENT_BIAS).exp2().view(-1, 1)
            values = pairs[blocks.read(one).view(torch.uint8).int()].view(-1, MX_BLOCK).mul_(scales)
            target.copy_(values.view(outputs, inputs).T)
        return result


def _expect(found: tuple[int, ...], wanted: tuple[int, ...]) -> None:
    if found != wanted:
        raise ValueError(f"expected {wanted}, found {found}")
