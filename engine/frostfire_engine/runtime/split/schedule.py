"""From a step and its placement to the order of work on the card and the CPU, with the copies between them."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace

import numpy as np

from frostfire_engine.kernels import operations as ops
from frostfire_engine.kernels.cuda.interface import Command, Fetch, Send, Streamed
from frostfire_engine.plan import needs
from frostfire_engine.plan.placement import Placement
from frostfire_engine.runtime.executor import Sparsify, skip_nothing
from frostfire_engine.runtime.split.expert_slots import ExpertSlots, expert_slots


@dataclass(eq=False)
class CardWork:
    commands: list[Command] = field(default_factory=list)
    marked: bool = False  # the CPU's next work waits for this, and not for what is launched after it


@dataclass(eq=False)
class CpuWork:
    takes: list[ops.Buffer] = field(default_factory=list)  # from pinned memory, once the mark is reached
    operations: list[ops.Operation] = field(default_factory=list)
    gives: list[ops.Buffer] = field(default_factory=list)  # to pinned memory
    cached: int | None = None  # it takes the choices of this one of the schedule's cached layers


@dataclass(frozen=True)
class LayerDone:
    number: int


Stage = CardWork | CpuWork | LayerDone


@dataclass(frozen=True)
class Schedule:
    decoding: list[Stage]
    short_prompt: list[Stage]  # the CPU computes the cold neurons
    long_prompt: list[Stage]  # the card does, if it has a ring
    head: list[Stage]
    hidden_out: list[Stage]  # from the head's side to the host
    hidden_in: list[Stage]
    cached: list[ExpertSlots]  # the layers that have experts on both sides

    @property
    def stages(self) -> list[Stage]:
        return [*self.decoding, *self.short_prompt, *self.long_prompt, *self.head, *self.hidden_out, *self.hidden_in]


@dataclass(frozen=True)
class _SplitLayer:
    on_card: bool
    before: tuple[ops.Operation, ...]
    hot: ops.Neurons | None
    cold: ops.Neurons | None
    after: tuple[ops.Operation, ...]
    slots: ExpertSlots | None


def schedule(step: ops.Step, placement: Placement, slot_bytes: int, sparsify: Sparsify = skip_nothing) -> Schedule:
    shares = enumerate(zip(step.layers, placement.hot, strict=True))
    layers = [_split(number, layer, hot, number >= placement.cpu_layers) for number, (layer, hot) in shares]
    cached = [layer.slots for layer in layers if layer.slots]

    def through_layers(prompt: bool, streamed: bool) -> list[Stage]:
        order = _Order([step.hidden, step.lookups])
        for number, layer in enumerate(layers):
            for operation in layer.before:  # attention goes to its cache, which may be an earlier layer's
                owner = operation.cache.layer if isinstance(operation, ops.Attend) else number
                order.add([operation], on_card=owner >= placement.cpu_layers)
            hot = [layer.hot] if layer.hot else []
            if layer.cold and not streamed:
                first_row = 0 if layer.slots else placement.hot[number]
                predictor, cold = (skip_nothing if prompt else sparsify)(number, layer.cold, first_row)
                order.add(predictor, layer.on_card)
                order.send(ops.accesses(cold)[0])  # first, so that the CPU starts while the hot part runs
                order.add(hot, on_card=True)
                order.add([cold], on_card=False)
                if layer.slots:
                    order.cpu_work().cached = cached.index(layer.slots)
            else:
                order.add(hot, on_card=True)
                wanted = layer.slots.on_cpu if layer.slots else None
                order.stream(_pieces(layer.cold, slot_bytes, wanted) if layer.cold else ())
            order.add(layer.after, layer.on_card)
            order.stages += [LayerDone(number)] if prompt else []
        order.bring({step.hidden}, placement.head_on_card)
        return order.stages

    head: Stage = CpuWork(operations=list(step.head))
    hidden_out, hidden_in = list[Stage](), list[Stage]()
    if placement.head_on_card:
        head = CardWork([*step.head, Send(step.logits)], marked=True)
        hidden_out = [CardWork([Send(step.hidden)], marked=True)]
        hidden_in = [CpuWork(gives=[step.hidden]), CardWork([Fetch(step.hidden)])]
    short = through_layers(prompt=True, streamed=False)
    long = through_layers(prompt=True, streamed=True) if placement.streams else short
    return Schedule(through_layers(prompt=False, streamed=False), short, long, [head], hidden_out, hidden_in, cached)


def _split(number: int, layer: tuple[ops.Operation, ...], hot_rows: int, on_card: bool) -> _SplitLayer:
    block = ops.main_block(layer)
    place, rows = layer.index(block), block.gate.rows
    hot = block.part(0, hot_rows, block.target) if hot_rows else None
    cold = block.part(hot_rows, rows, needs.cold_buffer(block)) if hot_rows < rows else None
    parts = tuple(share.target for share in (hot, cold) if share)
    after = tuple(
        replace(later, parts=parts) if isinstance(later, ops.Merge) and block.target in later.parts else later
        for later in layer[place + 1 :]
    )
    if not (block.routing and hot and cold):
        return _SplitLayer(on_card, layer[:place], hot, cold, after, None)
    route = next(operation for operation in layer if isinstance(operation, ops.Route))
    slots = expert_slots(number, route, block, hot, cold.target)
    before = tuple(slots.route if earlier is route else earlier for earlier in layer[:place])
    return _SplitLayer(on_card, before, hot, slots.cold, after, slots)


def _pieces(cold: ops.Neurons, slot_bytes: int, wanted: np.ndarray | None) -> Iterator[Streamed]:
    granule = needs.granule(cold)
    rows = (slot_bytes - needs.NEURON_PADDING) // needs.neuron_bytes(cold) // granule * granule
    for start in range(0, cold.gate.rows, rows):
        stop = min(start + rows, cold.gate.rows)
        view = None if wanted is None else wanted[start // granule : stop // granule]
        yield Streamed(cold.part(start, stop, cold.target), accumulate=start > 0, wanted=view)


class _Order:
    """Appends work, and copies a buffer across whenever its newest rows are on the other side."""

    def __init__(self, inputs: list[ops.Buffer]) -> None:
        start = CpuWork()
        self.stages: list[Stage] = [start]
        self._only_on_cpu = dict.fromkeys(inputs, start)  # with the work that wrote them
        self._only_on_card: set[ops.Buffer] = set()
        self._sent: list[ops.Buffer] = []

    def add(self, operations: Iterable[ops.Operation], on_card: bool) -> None:
        for operation in operations:
            self._append(operation, operation if on_card else None)

    def stream(self, pieces: Iterable[Streamed]) -> None:
        for streamed in pieces:
            self._append(streamed.piece, streamed)

    def send(self, items: set[ops.Buffer | ops.Memory]) -> None:
        if buffers := [buffer for buffer in _buffers(items) if buffer in self._only_on_card]:
            work = self._card_work()
            work.commands += map(Send, buffers)
            work.marked = True
            self._only_on_card -= set(buffers)
            self._sent += buffers

    def bring(self, items: set[ops.Buffer | ops.Memory], to_card: bool) -> None:
        if to_card:
            for buffer in _buffers(items):
                if writer := self._only_on_cpu.pop(buffer, None):
                    writer.gives.append(buffer)
                    self._card_work().commands.append(Fetch(buffer))
            return
        self.send(items)
        if self._sent:
            self.stages.append(CpuWork(takes=self._sent))
            self._sent = []

    def _append(self, operation: ops.Operation, command: Command | None) -> None:
        reads, writes = ops.accesses(operation)
        self.bring(reads, to_card=command is not None)
        for buffer in _buffers(writes):
            self._only_on_cpu.pop(buffer, None)
            self._only_on_card.discard(buffer)
        if command:
            self._card_work().commands.append(command)
            self._only_on_card.update(_buffers(writes))
        else:
            work = self.cpu_work()
            work.operations.append(operation)
            self._only_on_cpu |= dict.fromkeys(_buffers(writes), work)

    def _card_work(self) -> CardWork:
        work = self.stages[-1]
        if not isinstance(work, CardWork) or work.marked:
            self.stages.append(work := CardWork())
        return work

    def cpu_work(self) -> CpuWork:
        work = self.stages[-1]
        if not isinstance(work, CpuWork):
            self.stages.append(work := CpuWork())
        return work


def _buffers(items: set[ops.Buffer | ops.Memory]) -> list[ops.Buffer]:
    return sorted((item for item in items if isinstance(item, ops.Buffer)), key=lambda buffer: buffer.name)
