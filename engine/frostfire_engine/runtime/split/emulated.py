"""The stand-in of `--gpu emulated`: a second device on a thread of its own, with its own copy of everything.

The plain torch path on a real card runs the same way, with an `upload` of its own.
"""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from itertools import groupby
from typing import Any, TypeVar

import numpy as np

from frostfire_engine.errors import GpuError, first_line
from frostfire_engine.kernels import operations as ops
from frostfire_engine.kernels.cuda import footprint
from frostfire_engine.kernels.cuda.interface import Command, Fetch, Send, Streamed
from frostfire_engine.kernels.device import Device, Pass, Work
from frostfire_engine.store.residency import release

Task = Callable[[Pass], None]
Upload = Callable[[ops.Operation], ops.Operation]
AnyOperation = TypeVar("AnyOperation", bound=ops.Operation)


def copy_in_ram(operation: ops.Operation) -> ops.Operation:
    copies = footprint.views(operation, _aligned_bytes(footprint.weight_bytes(operation)))
    for name, array in footprint.weights(operation).items():
        copies[name][...] = array
        release(array)
    return _with_weights(operation, copies)


class EmulatedCard:
    def __init__(self, room: footprint.Room, device: Device, upload: Upload = copy_in_ram) -> None:
        self._ledger, self._device, self._upload = footprint.Ledger(room), device, upload
        self._stream = ThreadPoolExecutor(1, "emulated card")
        self._fault: Exception | None = None
        self._mark: Future[None] | None = None
        self._resident: dict[ops.Operation, ops.Operation] = {}
        self._pinned: dict[ops.Buffer, np.ndarray] = {}
        self._slot = _aligned_bytes(room.slot_bytes)

    @property
    def used_bytes(self) -> int:
        return self._ledger.used_bytes

    @property
    def can_swap(self) -> bool:
        """Not in plain torch, whose copies would hold up its work."""
        return self._upload is copy_in_ram

    def compile(self, commands: Sequence[Command]) -> list[Task]:
        self._finish()
        tasks: list[Task] = []
        for computes, run in groupby(commands, lambda command: isinstance(command, ops.Operation)):
            admitted: list[Any] = [self._admit(command) for command in run]
            if computes:
                tasks.append(partial(self._device.run, self._device.compile(admitted)))
            else:
                tasks += map(self._copying_task, admitted)
        return tasks

    def launch(self, program: list[Task], trip: Pass) -> None:
        self._stream.submit(self._run, program, trip)

    def mark(self) -> None:
        self._mark = self._stream.submit(lambda: None)

    def wait(self) -> None:
        if self._mark:
            self._mark.result()
        if self._fault:
            raise self._fault

    def pinned(self, buffer: ops.Buffer) -> np.ndarray:
        if buffer not in self._pinned:
            rows = footprint.buffer_rows(buffer, self._ledger.room.capacity)
            self._pinned[buffer] = np.zeros((rows, buffer.row_length), buffer.dtype)
        return self._pinned[buffer]

    def relabel(self, route: ops.Route, expert: int, label: int) -> None:
        self._stream.submit(footprint.weights(self._resident[route])["labels"].put, expert, label)

    def overwrite(self, block: ops.Neurons, first_row: int, rows: ops.Neurons) -> None:
        resident = footprint.weights(self._resident[block])
        for name, array in footprint.row_arrays(rows).items():
            resident[name][first_row : first_row + len(array)] = array

    def save_cache(self, cache: ops.Memory, length: int) -> list[np.ndarray]:
        self._finish()
        return self._device.save_cache(cache, length)

    def restore_cache(self, cache: ops.Memory, saved: list[np.ndarray]) -> None:
        self._finish()
        self._device.restore_cache(cache, saved)

    def work(self) -> Work:
        self._finish()
        return self._device.work()

    def close(self) -> None:
        self._stream.shutdown(cancel_futures=True)
        self._resident.clear()
        self._device.close()

    def _finish(self) -> None:
        self.mark()
        self.wait()

    def _run(self, program: list[Task], trip: Pass) -> None:
        try:
            with _as_gpu_error():
                for task in () if self._fault else program:
                    task(trip)
        except Exception as error:  # as on a card, a fault stays, and shows at the next wait
            self._fault = error

    def _admit(self, command: Command) -> Command:
        is_new = self._ledger.admit(command)
        if not isinstance(command, ops.Operation):
            return command
        if is_new:
            with _as_gpu_error():
                self._resident[command] = self._upload(command)
        return self._resident[command]

    def _copying_task(self, command: Send | Fetch | Streamed) -> Task:
        if isinstance(command, Streamed):
            return self._streaming_task(command)
        buffer, host = command.buffer, self.pinned(command.buffer)
        if isinstance(command, Send):
            return lambda trip: np.copyto(host[: trip.tokens], self._device.read(buffer, trip.tokens))
        return lambda trip: self._device.write(buffer, host[: trip.tokens])

    def _streaming_task(self, streamed: Streamed) -> Task:
        device, piece, arrays = self._device, streamed.piece, footprint.row_arrays(streamed.piece)
        slot = {name: view for name, view in footprint.views(piece, self._slot).items() if name in arrays}
        program = device.compile([_with_weights(piece, slot)])

        def stream(trip: Pass) -> None:
            if streamed.is_idle:
                return
            for rows in streamed.runs():
                for name, view in slot.items():
                    view[rows] = arrays[name][rows]
            earlier = device.read(piece.target, trip.tokens)
            device.run(program, trip)
            if streamed.accumulate:
                device.write(piece.target, earlier + device.read(piece.target, trip.tokens))

        return stream


@contextmanager
def _as_gpu_error() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:  # how torch reports CUDA's failures
        raise GpuError(
            f"The graphics card failed ({first_line(error)}): restart Frostfire, or go on with the CPU."
        ) from error


def _aligned_bytes(size: int) -> np.ndarray:
    memory = np.empty(size + footprint.ALIGNMENT, np.uint8)
    return memory[-memory.ctypes.data % footprint.ALIGNMENT :][:size]


def _with_weights(operation: AnyOperation, arrays: dict[str, np.ndarray]) -> AnyOperation:
    changes: dict[str, Any] = {}
    for name, array in arrays.items():
        field, _, part = name.partition(".")
        changes[field] = replace(changes.get(field, getattr(operation, field)), **{part: array}) if part else array
    return replace(operation, **changes)
