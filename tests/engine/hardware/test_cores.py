import struct

from frostfire_engine.hardware import cores


def write(path, text):
    path.parent.mkdir(parents=True)
    path.write_text(f"{text}\n")


def test_linux_leaves_out_efficiency_cores_and_pairs_siblings(tmp_path):
    write(tmp_path / "cpu_core/cpus", "0-3")
    for cpu, siblings in enumerate(["0-1", "0-1", "2,3", "2,3", "4", "5"]):
        write(tmp_path / f"system/cpu/cpu{cpu}/topology/thread_siblings_list", siblings)

    def fastest(allowed):
        return cores.fastest(cores.linux_cores(tmp_path, allowed), allowed)

    assert fastest(list(range(6))) == [(0, 1), (2, 3)]
    assert fastest([1, 4]) == [(1,)]
    assert fastest([4, 5]) == [(4,), (5,)]


def test_a_sandbox_without_topology_counts_each_cpu(tmp_path):
    assert cores.fastest(cores.linux_cores(tmp_path, [0, 1]), [0, 1]) == [(0,), (1,)]


def test_windows_records_give_the_fastest_class():
    def record(efficiency_class, mask):  # Relationship, Size, Flags, EfficiencyClass, GroupCount, Mask, Group
        return struct.pack("<IIBB20xHQH6x", 0, 48, 1, efficiency_class, 1, mask, 0)

    records = record(1, 0b0011) + record(1, 0b1100) + record(0, 0b10000)
    assert cores.fastest(cores.windows_cores(records), list(range(5))) == [(0, 1), (2, 3)]
