"""A step on a card and the CPU at once. The calling thread launches the card's work, then computes the CPU's."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import replace
from typing import Any

import numpy as np

from frostfire_engine.kernels.cpu.device import CpuDevice
from frostfire_engine.kernels.cuda.footprint import Room, fitted
from frostfire_engine.kernels.cuda.interface import Card
from frostfire_engine.kernels.device import Device, Pass, Work
from frostfire_engine.kernels.operations import DECODE_TOKENS, Buffer, Memory, Step
from frostfire_engine.plan.placement import Placement
from frostfire_engine.runtime.executor import Remembering, Sparsify, skip_nothing
from frostfire_engine.runtime.split.expert_cache import ExpertCache
from frostfire_engine.runtime.split.schedule import CardWork, CpuWork, LayerDone, Schedule, Stage, schedule

DEFAULT_CROSSOVER = 64


class SplitExecutor(Remembering):
    def __init__(
        self,
        step: Step,
        placement: Placement,
        order: Schedule,
        card: Card,
        cpu: Device,
        impacts: Sequence[np.ndarray] | None = None,
    ) -> None:
        self.capacity, self.decode_tokens = cpu.capacity, DECODE_TOKENS
        self.crossover = DEFAULT_CROSSOVER  # prompt passes of this many tokens or more stream their cold neurons
        self._step, self._placement, self._schedule = step, placement, order
        self._card, self._cpu = card, cpu
        self._programs: dict[Stage, Any] = {}
        for stage in dict.fromkeys(order.stages):
            if isinstance(stage, CardWork):
                self._programs[stage] = card.compile(stage.commands)
            elif isinstance(stage, CpuWork) and stage.operations:
                self._programs[stage] = cpu.compile(stage.operations)
        self.expert_cache = (
            ExpertCache(card, order.cached, placement.hot, impacts, self.capacity) if order.cached else None
        )

    @property
    def vram_bytes(self) -> int:
        return self._card.used_bytes

    def run(self, embeddings: np.ndarray, lookups: np.ndarray, trip: Pass, after_layer: Callable[[int], None]) -> None:
        self.finish()  # the last pass may still be reading pinned memory
        if self.expert_cache:
            self.expert_cache.before_pass()
        self._cpu.write(self._step.hidden, embeddings)
        self._cpu.write(self._step.lookups, lookups)
        prompt = self._schedule.long_prompt if trip.tokens >= self.crossover else self._schedule.short_prompt
        stages = prompt if trip.prompt else self._schedule.decoding
        self._follow(stages, trip, after_layer)
        # A streamed prompt has no hand-offs, so its choices never leave the card.
        if self.expert_cache and (stages is self._schedule.short_prompt or not trip.prompt):
            self.expert_cache.after_pass(trip)

    def logits(self, first_row: int, tokens: int) -> np.ndarray:
        self._follow(self._schedule.head, Pass(tokens, first_row=first_row), lambda _: None)
        return self._beside_the_head(self._step.logits, tokens)

    def hidden(self, tokens: int) -> np.ndarray:
        self._follow(self._schedule.hidden_out, Pass(tokens, prompt=True), lambda _: None)
        return self._beside_the_head(self._step.hidden, tokens)

    def logits_of(self, hidden: np.ndarray) -> np.ndarray:
        self.finish()
        self._cpu.write(self._step.hidden, hidden)
        self._follow(self._schedule.hidden_in, Pass(len(hidden)), lambda _: None)
        return self.logits(0, len(hidden))

    def finish(self) -> None:
        """Wait until the card has done all that it was given."""
        self._card.mark()
        self._card.wait()

    def work(self) -> tuple[Work, Work]:
        return self._card.work(), self._cpu.work()

    def close(self) -> None:
        if self.expert_cache:
            self.expert_cache.close()
        self._programs.clear()
        self._card.close()
        self._cpu.close()

    def _beside_the_head(self, buffer: Buffer, tokens: int) -> np.ndarray:
        if not self._placement.head_on_card:
            return self._cpu.read(buffer, tokens)
        self._card.wait()
        return self._card.pinned(buffer)[:tokens].copy()

    def _holder(self, memory: Memory) -> Card | Device:
        return self._cpu if memory.layer < self._placement.cpu_layers else self._card

    def _follow(self, stages: list[Stage], trip: Pass, after_layer: Callable[[int], None]) -> None:
        card, cpu = self._card, self._cpu
        for stage in stages:
            match stage:
                case CardWork():
                    card.launch(self._programs[stage], trip)
                    if stage.marked:
                        card.mark()
                case CpuWork():
                    if stage.takes:
                        card.wait()
                    for buffer in stage.takes:
                        cpu.write(buffer, card.pinned(buffer)[: trip.tokens])
                    if self.expert_cache and stage.cached is not None:
                        self.expert_cache.see(stage.cached, trip.tokens)
                    if stage.operations:
                        cpu.run(self._programs[stage], trip)
                    for buffer in stage.gives:
                        card.pinned(buffer)[: trip.tokens] = cpu.read(buffer, trip.tokens)
                case LayerDone(number):
                    after_layer(number)


def open_split(
    step: Step,
    placement: Placement,
    room: Room,
    open_card: Callable[[Room], Card],
    threads: int | None,
    sparsify: Sparsify = skip_nothing,
    impacts: Sequence[np.ndarray] | None = None,
) -> SplitExecutor:
    """`impacts`, by layer and neuron, seed the expert cache's idea of what is popular."""
    room = room if placement.streams else replace(room, slot_bytes=0)
    order = schedule(step, placement, room.slot_bytes, sparsify)
    commands = [command for stage in order.stages if isinstance(stage, CardWork) for command in stage.commands]
    with ExitStack() as on_failure:
        card = open_card(fitted(room, commands))
        on_failure.callback(card.close)
        cpu = CpuDevice(room.capacity, threads)
        on_failure.callback(cpu.close)
        executor = SplitExecutor(step, placement, order, card, cpu, impacts)
        on_failure.pop_all()
    return executor
