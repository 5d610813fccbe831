"""One side is held back until the other has reached a point. Only the order of events is asserted."""

import threading
from collections import defaultdict
from contextlib import closing

import numpy as np
import pytest

from frostfire_engine.errors import GpuError
from frostfire_engine.families.step import build_step
from frostfire_engine.kernels import operations as ops
from frostfire_engine.kernels.cpu.device import CpuDevice
from frostfire_engine.plan.needs import room_for
from frostfire_engine.plan.placement import Placement
from frostfire_engine.runtime.model import Model
from frostfire_engine.runtime.split.emulated import EmulatedCard
from frostfire_engine.runtime.split.executor import SplitExecutor
from frostfire_engine.runtime.split.schedule import schedule
from frostfire_engine.store.synthetic import llama_shape, random_store

LAYERS = 3
GIVE_UP_SECONDS = 30  # reached only when the two sides deadlock
KINDS = {ops.Attend: "attention", ops.Merge: "merge"}


class Diary:
    """Events are like ("hot", "starts", layer). `holds` maps an event to the one that it waits for, in each layer."""

    def __init__(self, holds):
        self.holds, self.events, self._changed = holds, [], threading.Condition()
        self._counts = defaultdict(int)

    def note(self, *event):
        with self._changed:
            layer = self._counts[event]
            if event in self.holds:
                assert self._changed.wait_for(lambda: (*self.holds[event], layer) in self.events, GIVE_UP_SECONDS)
            self._counts[event] += 1
            self.events.append((*event, layer))
            self._changed.notify_all()

    def in_order(self, *events):
        places = [[self.events.index((*event, layer)) for event in events] for layer in range(LAYERS)]
        return all(row == sorted(row) for row in places)


class WatchedDevice(CpuDevice):
    def __init__(self, capacity, diary, share):
        super().__init__(capacity, 1)
        self._diary, self._kinds = diary, KINDS | {ops.Neurons: share}

    def compile(self, operations):
        return [(self._kinds.get(type(it)), CpuDevice.compile(self, [it])) for it in operations]

    def run(self, program, trip):
        for kind, single in program:
            self._diary.note(kind, "starts")
            super().run(single, trip)
            self._diary.note(kind, "ends")


class WatchedCard(EmulatedCard):
    def __init__(self, room, diary):
        super().__init__(room, WatchedDevice(room.capacity, diary, "hot"))
        self._diary, self._launched = diary, False

    def launch(self, program, trip):
        self._launched = True
        super().launch(program, trip)

    def wait(self):
        if self._launched:
            self._diary.note("cpu", "waits")
        super().wait()


@pytest.fixture
def read(tmp_path):
    store = random_store(tmp_path, llama_shape(LAYERS, 128, 192, 2, 1, 32, 50), 8)
    step, placement = build_step(store, 16), Placement(0, (64,) * LAYERS, True, False, 192 * LAYERS)
    room = room_for(step, 1 << 30)

    def read(diary, tokens):
        card, cpu = WatchedCard(room, diary), WatchedDevice(room.capacity, diary, "cold")
        with closing(SplitExecutor(step, placement, schedule(step, placement, 0), card, cpu)) as executor:
            return Model(store, executor, 16).read(list(range(tokens)))

    return read


@pytest.mark.parametrize("tokens", [1, 8], ids=["decoding", "prompt"])
@pytest.mark.parametrize(
    "holds",
    [
        {("hot", "ends"): ("cold", "starts"), ("cold", "ends"): ("hot", "starts")},
        {("hot", "starts"): ("cold", "ends")},
        {("cold", "starts"): ("hot", "ends")},
        {("attention", "starts"): ("cpu", "waits")},
    ],
    ids=["both at once", "slow card", "slow cpu", "slow attention"],
)
def test_the_two_sides_overlap_and_nothing_is_read_early(read, holds, tokens):
    diary = Diary(holds)
    assert np.array_equal(read(diary, tokens), read(Diary({}), tokens))
    assert all(diary.in_order(awaited, held) for held, awaited in holds.items())
    for share in ("hot", "cold"):
        assert diary.in_order(("attention", "ends"), (share, "starts"), (share, "ends"), ("merge", "starts"))


def test_a_fault_on_the_card_reaches_the_caller(read):
    class Faulty(Diary):
        def note(self, *event):
            if event == ("hot", "starts"):
                raise RuntimeError("CUDA error: the device is lost\nmore detail")

    with pytest.raises(GpuError, match=r"device is lost\): .* go on with the CPU"):
        read(Faulty({}), 1)
