"""Choosing the card and the budget, placing a model, and opening the executor that runs it."""

import math
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace

import numpy as np

from frostfire_engine import records
from frostfire_engine.errors import UserError
from frostfire_engine.families.architecture import Architecture
from frostfire_engine.hardware import gpus
from frostfire_engine.kernels.cpu.device import CpuDevice
from frostfire_engine.kernels.cuda.footprint import Room
from frostfire_engine.kernels.operations import Step
from frostfire_engine.plan.estimate import estimated_needs, left_to_cpu
from frostfire_engine.plan.needs import needs_of, neurons_of, room_for
from frostfire_engine.plan.placement import Needs, Placement, solve
from frostfire_engine.progress import Notify
from frostfire_engine.protocol import Options
from frostfire_engine.runtime.executor import Executor, SingleDevice
from frostfire_engine.runtime.split import crossover
from frostfire_engine.runtime.split.backends import STAND_IN, choose_backend
from frostfire_engine.runtime.split.executor import open_split
from frostfire_engine.store.store import Store

VERSION = 1
GIB = 1 << 30
CPU_CAPACITY = 256
RESERVE_BYTES = 768 << 20  # for CUDA's own context and graphs, and for the desktop to grow
NOTABLE_CACHE_SHARE = 0.15  # of the budget


@dataclass(frozen=True)
class Placed:
    executor: Executor
    gpu_name: str | None  # None: the CPU does everything
    emulated: bool
    hot_neurons: int
    cold_neurons: int


@dataclass(frozen=True)
class PlacementRecord:
    """What `placement.json` holds. Loading solves again, since the card's free memory changes."""

    gpu: str | None
    budget_bytes: int
    context: int
    placement: Placement


def choose_gpu(options: Options, notify: Notify) -> gpus.Gpu | None:
    if options.gpu in ("off", "emulated"):
        return STAND_IN if options.gpu == "emulated" else None
    if options.gpu != "auto" and not options.gpu.isdecimal():
        raise UserError(f"'{options.gpu}' names no graphics card: give auto, off, emulated or a card's number.")
    found = gpus.survey()
    if options.gpu == "auto":
        if found.problem:
            notify(found.problem)
        return max(found.gpus, key=lambda gpu: gpu.free_bytes, default=None)
    for gpu in found.gpus:
        if gpu.index == int(options.gpu):
            return gpu
    raise UserError(f"There is no graphics card {options.gpu}: choose another card, or `auto`.")


def budget_bytes(gpu: gpus.Gpu | None, vram_gib: float | None) -> int:
    if vram_gib is not None and not (math.isfinite(vram_gib) and vram_gib >= 0):
        raise UserError(f"{vram_gib} is not an amount of graphics memory: give zero or more GiB.")
    if gpu is None:
        return 0
    if vram_gib is None:
        return max(0, gpu.free_bytes - RESERVE_BYTES)
    if gpu is not STAND_IN and vram_gib * GIB > gpu.free_bytes:
        raise UserError(
            f"The {gpu.name} has {gpu.free_bytes / GIB:.2f} GiB free, less than the {vram_gib:g} GiB asked for: "
            "lower the budget or close other programs."
        )
    return int(vram_gib * GIB)


def place(store: Store, step: Step, options: Options) -> Placement:
    """Solve the placement and write it beside the store. Allocates nothing on the card."""
    gpu = choose_gpu(options, lambda _: None)
    room = room_for(step, budget_bytes(gpu, options.vram_gib))
    placement = solve(_needs(store, step, room), room.total_bytes, options.split)
    record = PlacementRecord(gpu.name if gpu else None, room.total_bytes, step.caches[0].context, placement)
    with suppress(OSError):  # the record only informs, so a read-only store still loads
        records.save(store.folder / "placement.json", record, VERSION)
    return placement


def cpu_weight_bytes(
    architecture: Architecture, bits_per_weight: float, context: int, options: Options
) -> tuple[int, int]:
    """Estimates the bytes that stay in RAM (with the KV cache of layers on the CPU), and those a token reads there."""
    budget = budget_bytes(choose_gpu(options, lambda _: None), options.vram_gib)
    needs = estimated_needs(architecture, bits_per_weight, context, budget)
    routed_share = architecture.experts_per_token / architecture.experts
    return left_to_cpu(needs, solve(needs, budget, options.split), routed_share)


def open_executor(store: Store, step: Step, options: Options, notify: Notify) -> Placed:
    gpu = choose_gpu(options, notify)
    budget = budget_bytes(gpu, options.vram_gib)
    if gpu and (placed := _open_on_card(store, step, options, gpu, budget, notify)):
        return placed
    neurons = sum(neurons_of(layer).gate.rows for layer in step.layers)
    return Placed(SingleDevice(step, CpuDevice(CPU_CAPACITY, options.threads)), None, False, 0, neurons)


def _open_on_card(
    store: Store, step: Step, options: Options, gpu: gpus.Gpu, budget: int, notify: Notify
) -> Placed | None:
    room = room_for(step, budget)
    needs = _needs(store, step, room)
    too_small = f"Nothing of this model fits {budget / GIB:.2f} GiB of graphics memory, so it runs on the CPU."
    if not solve(needs, budget, options.split).uses_card:  # then the card is not even opened to be checked
        notify(too_small)
        return None
    backend = choose_backend(gpu, store.folder / "cuda", options.threads, notify)
    if backend is None:
        return None
    needs = backend.adjust(needs, step, room.capacity)
    placement = solve(needs, budget, options.split)
    if not placement.uses_card:
        notify(too_small)
        return None
    _mention_cache(needs, placement, step, budget, notify)
    with ExitStack() as on_failure:
        executor = open_split(step, placement, room, backend.open, options.threads)
        on_failure.callback(executor.close)
        if placement.streams and gpu is not STAND_IN:
            hardware = f"{gpu.uuid}, threads: {options.threads}"
            crossover.settle(executor, step, placement, store.folder / "crossover.json", hardware)
        on_failure.pop_all()
    return Placed(executor, gpu.name, gpu is STAND_IN, placement.hot_neurons, placement.cold_neurons)


def _needs(store: Store, step: Step, room: Room) -> Needs:
    impacts: list[np.ndarray] = [store.array(f"{number}.impact") for number in range(len(step.layers))]
    if any(impact.shape != (neurons_of(layer).gate.rows,) for impact, layer in zip(impacts, step.layers, strict=True)):
        raise store.damaged()
    return needs_of(step, impacts, room)


def _mention_cache(needs: Needs, placement: Placement, step: Step, budget: int, notify: Notify) -> None:
    cache = sum(layer.cache_bytes for layer in needs.layers)
    without_cache = replace(needs, layers=tuple(replace(layer, cache_bytes=0) for layer in needs.layers))
    would_fit = solve(without_cache, budget).cold_neurons == 0
    if placement.cold_neurons and (would_fit or cache >= budget * NOTABLE_CACHE_SHARE):
        notify(
            f"A context of {step.caches[0].context:,} tokens needs {cache / GIB:.2f} GiB of KV cache, "
            "which moves weights from the graphics card to the CPU: a shorter context would be faster."
        )
