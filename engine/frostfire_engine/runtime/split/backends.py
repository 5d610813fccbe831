"""What runs a card's share: the stand-in, our CUDA kernels, or plain torch. Each imports its libraries when chosen."""

import sys
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

from frostfire_engine.errors import GpuError
from frostfire_engine.hardware.gpus import Gpu
from frostfire_engine.kernels.cpu.device import CpuDevice
from frostfire_engine.kernels.cuda.footprint import Room
from frostfire_engine.kernels.cuda.interface import Card
from frostfire_engine.kernels.operations import Step
from frostfire_engine.plan.placement import Needs
from frostfire_engine.progress import Notify
from frostfire_engine.runtime.split.emulated import EmulatedCard

STAND_IN = Gpu(-1, "emulated", "Emulated RTX 3060", 12 << 30, 12 << 30, (8, 6), has_int8_tensor_cores=True)


@dataclass(frozen=True)
class Backend:
    open: Callable[[Room], Card]
    adjust: Callable[[Needs, Step, int], Needs] = lambda needs, step, capacity: needs  # from our own kernels' needs


def emulated_backend(threads: int | None) -> Backend:
    return Backend(lambda room: EmulatedCard(room, CpuDevice(room.capacity, threads)))


def cuda_backend(gpu: Gpu, kernel_folder: Path) -> Backend:
    try:
        from frostfire_engine.kernels.cuda.card import CudaCard
    except ImportError as error:
        raise GpuError("The cuda-bindings package is missing or broken: run the installer again.") from error
    return Backend(lambda room: CudaCard(gpu, room, kernel_folder))


def plain_backend(gpu: Gpu) -> Backend | None:
    from frostfire_engine.kernels.cuda import plain
    from frostfire_engine.runtime.torch_card import torch_index

    if (index := torch_index(gpu)) is None:
        return None

    def open_card(room: Room) -> Card:
        device = plain.PlainDevice(room.capacity, f"cuda:{index}")
        return EmulatedCard(room, device, device.upload)

    def adjust(needs: Needs, step: Step, capacity: int) -> Needs:
        """Its KV cache is float32, and it has no ring."""
        widening = 32 // step.caches[0].bits
        layers = tuple(replace(layer, cache_bytes=layer.cache_bytes * widening) for layer in needs.layers)
        working = needs.working_bytes + plain.passing_bytes(step, capacity)
        return replace(needs, layers=layers, working_bytes=working, ring_bytes=sys.maxsize)

    return Backend(open_card, adjust)


def choose_backend(gpu: Gpu, kernel_folder: Path, threads: int | None, notify: Notify) -> Backend | None:
    """None: the card cannot be used, and the user has been told."""
    if gpu is STAND_IN:
        return emulated_backend(threads)
    try:
        backend = cuda_backend(gpu, kernel_folder)
        from frostfire_engine.selftest.first_use import vet

        vet(gpu, backend.open, kernel_folder)
    except GpuError as error:
        fallback = plain_backend(gpu)
        instead = f"uses the much slower plain torch path on the {gpu.name}" if fallback else "runs on the CPU"
        notify(f"{error} Until then Frostfire {instead}.")
        return fallback
    if not gpu.has_int8_tensor_cores:
        notify(f"The {gpu.name} has no int8 tensor cores, so it reads prompts more slowly than newer cards.")
    return backend
