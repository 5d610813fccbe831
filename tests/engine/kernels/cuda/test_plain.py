from frostfire_engine.kernels.cuda.plain import PlainDevice
from frostfire_engine.runtime.split.emulated import EmulatedCard
from frostfire_engine.selftest.kernels import check_kernels


def test_resident_matrices_give_what_the_reference_gives():
    def open_card(room):
        device = PlainDevice(room.capacity)
        return EmulatedCard(room, device, device.upload)

    assert max(check.error for check in check_kernels(open_card)) < 1e-6
