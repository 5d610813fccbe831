"""A real card: one block of VRAM, one stream of work, and a graph for each program and number of decoded tokens."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from frostfire_engine.hardware.gpus import Gpu
from frostfire_engine.kernels import operations as ops
from frostfire_engine.kernels.cuda import compiler, footprint
from frostfire_engine.kernels.cuda.driver import Context, call, download, upload
from frostfire_engine.kernels.cuda.interface import Command, Fetch, Send, Streamed
from frostfire_engine.kernels.cuda.lowering import launches
from frostfire_engine.kernels.cuda.ring import Ring
from frostfire_engine.kernels.cuda.staging import Staging
from frostfire_engine.kernels.device import Pass, Work
from frostfire_engine.store.residency import release


@dataclass(frozen=True)
class Program:
    commands: tuple[Command, ...]
    context: int | None  # of the shortest cache that it touches
    graphs: dict[int, Any] = field(default_factory=dict)  # by tokens


def target_of(gpu: Gpu) -> compiler.Target:
    major, minor = gpu.compute_capability
    return compiler.Target(10 * major + minor, gpu.has_int8_tensor_cores)


class CudaCard:
    can_swap = True

    def __init__(self, gpu: Gpu, room: footprint.Room, kernel_folder: Path) -> None:
        self._context = context = Context(gpu.uuid)
        self._pinned: dict[ops.Buffer, np.ndarray] = {}
        self._trip = [0, 0]  # as it is on the card
        with ExitStack() as on_failure:
            on_failure.callback(context.close)
            context.load(compiler.cached_image(target_of(gpu), kernel_folder))
            self._ledger = ledger = footprint.Ledger(room, context.allocate(room.total_bytes))
            self._stream, self._mark = context.stream(), context.event()
            self._ring = Ring(context, ledger.slots, room.slot_bytes) if room.slot_bytes else None
            self._staging = Staging(context)
            call("cuMemsetD32Async", ledger.trip, 0, 2, self._stream)
            call("cuMemsetD32Async", ledger.counters, 0, 4, self._stream)
            on_failure.pop_all()

    @property
    def used_bytes(self) -> int:
        return self._ledger.used_bytes

    def compile(self, commands: Sequence[Command]) -> Program:
        self._context.enter()
        for command in commands:
            is_new = self._ledger.admit(command)
            if isinstance(command, Send | Fetch):
                self.pinned(command.buffer)  # now, since nothing may be allocated during a capture
            elif is_new and isinstance(command, ops.Operation):
                for name, array in footprint.weights(command).items():
                    self._write(self._ledger.weights[command][name], array)
                    release(array)
        contexts = [command.cache.context for command in commands if isinstance(command, ops.Rotary | ops.Attend)]
        return Program(tuple(commands), min(contexts, default=None))

    def launch(self, program: Program, trip: Pass) -> None:
        self._check(program, trip)
        self._context.enter()
        for index, value in enumerate((trip.position, trip.first_row)):
            if self._trip[index] != value:
                call("cuMemsetD32Async", self._ledger.trip + 4 * index, value, 1, self._stream)
                self._trip[index] = value
        if trip.prompt:
            self._enqueue(program, trip)
            return
        if trip.tokens not in program.graphs:
            program.graphs[trip.tokens] = self._context.capture(self._stream, lambda: self._enqueue(program, trip))
        call("cuGraphLaunch", program.graphs[trip.tokens], self._stream)

    def mark(self) -> None:
        self._context.enter()
        call("cuEventRecord", self._mark, self._stream)

    def wait(self) -> None:
        self._context.enter()
        call("cuStreamQuery", self._stream)  # or Windows would hold back the hot neurons, launched after the mark
        call("cuEventSynchronize", self._mark)

    def pinned(self, buffer: ops.Buffer) -> np.ndarray:
        if buffer not in self._pinned:
            self._context.enter()
            memory = self._context.pin(footprint.storage_bytes(buffer, self._ledger.room.capacity))
            self._pinned[buffer] = memory.view(buffer.dtype).reshape(-1, buffer.row_length)
        return self._pinned[buffer]

    def relabel(self, route: ops.Route, expert: int, label: int) -> None:
        self._context.enter()
        call("cuMemsetD32Async", self._ledger.weights[route]["labels"] + 4 * expert, label, 1, self._stream)

    def overwrite(self, block: ops.Neurons, first_row: int, rows: ops.Neurons) -> None:
        for name, array in footprint.row_arrays(rows).items():
            self._staging.write(self._ledger.weights[block][name] + first_row * array.strides[0], array)

    def save_cache(self, cache: ops.Memory, length: int) -> list[np.ndarray]:
        shape = min(length, cache.slots), cache.position_bytes
        return [self._read(self._ledger.address(cache), np.empty(shape, np.uint8))]

    def restore_cache(self, cache: ops.Memory, saved: list[np.ndarray]) -> None:
        self._write(self._ledger.address(cache), saved[0][: cache.slots])

    def work(self) -> Work:
        return Work(*self._read(self._ledger.counters, np.empty(2, np.uint64)).tolist())

    def close(self) -> None:
        self._pinned.clear()
        self._context.close()

    def _check(self, program: Program, trip: Pass) -> None:
        rows = range(self._ledger.room.capacity - trip.tokens + 1)
        fits = trip.first_row in rows and trip.tokens > 0 and (trip.prompt or trip.tokens <= ops.DECODE_TOKENS)
        if not fits or (program.context and trip.position not in range(program.context - trip.tokens + 1)):
            raise ValueError(f"{trip} does not fit the card's buffers")

    def _enqueue(self, program: Program, trip: Pass) -> None:
        for command in program.commands:
            match command:
                case Send(buffer):
                    download(self._pinned[buffer][: trip.tokens], self._ledger.address(buffer), self._stream)
                case Fetch(buffer):
                    upload(self._ledger.address(buffer), self._pinned[buffer][: trip.tokens], self._stream)
                case Streamed(piece, accumulate):
                    if not (self._ring and trip.prompt):
                        raise ValueError("only prompts stream, and only through a ring")
                    if not command.is_idle:
                        with self._ring.holding(command, self._stream) as weights:
                            self._compute(piece, weights, trip, accumulate)
                case _:
                    self._compute(command, self._ledger.weights[command], trip)

    def _compute(self, op: ops.Operation, weights: Mapping[str, int], trip: Pass, accumulate: bool = False) -> None:
        for launch in launches(op, weights, self._ledger, trip, accumulate):
            self._context.launch(launch, self._stream)

    def _write(self, address: int, array: np.ndarray) -> None:
        self._context.enter()
        array = np.ascontiguousarray(array)
        upload(address, array, self._stream)
        call("cuStreamSynchronize", self._stream)

    def _read(self, address: int, array: np.ndarray) -> np.ndarray:
        self._context.enter()
        download(array, address, self._stream)
        call("cuStreamSynchronize", self._stream)
        return array
