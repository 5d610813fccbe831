import shutil
from threading import Event
from types import SimpleNamespace

import pytest
from filelock import FileLock

from frostfire_app.setup import installation
from frostfire_app.setup.choice import Card
from frostfire_app.setup.set_up import SetUp
from frostfire_app.state.home import home
from frostfire_engine.errors import CancelledError, UserError

NEW_CARD, OLD_CARD = Card((8, 6), 580), Card((6, 1), 560)


def set_up(*cards, stop_at=None):
    stop = Event()
    SetUp(home(), cards).run(lambda stage, done, _: stage == stop_at and done and stop.set(), stop)


def engine_in_use():
    runtime = installation.current_runtime(home())
    return runtime and (installation.libraries_in(runtime.folder(home())) / "engine.py").read_text().split("'")[1]


def folders():
    return [path.name.split("-")[0] for path in (home() / "runtime").iterdir() if path.is_dir()]


def test_the_first_start_fetches_a_runtime_and_the_second_nothing(pinned, index):
    assert SetUp(home(), []).is_needed
    set_up()
    set_up()
    assert (engine_in_use(), folders(), index.starts) == ("1", ["cpu"], [0])


@pytest.mark.parametrize("faults", [["drop"], ["drop", "no range"], ["busy"], ["wrong bytes"], ["long"], ["drop"] * 3])
def test_a_bad_connection_still_ends_in_the_pinned_file(pinned, index, faults):
    index.faults += faults
    set_up()
    assert engine_in_use() == "1" and not index.faults


@pytest.mark.parametrize(("fault", "words"), [("wrong bytes", "pinned checksum"), ("busy", "check the network")])
def test_a_source_that_stays_bad_is_named_and_nothing_is_used(pinned, index, fault, words):
    index.faults += [fault] * 9
    with pytest.raises(UserError, match=words):
        set_up()
    assert engine_in_use() is None


def test_a_stopped_download_resumes_where_it_was(pinned, index):
    with pytest.raises(CancelledError):
        set_up(stop_at="Downloading the engine")
    set_up()
    assert engine_in_use() == "1" and index.starts[1] > 0


def test_stopped_unpacking_is_repaired_without_a_download(pinned, index):
    with pytest.raises(CancelledError):
        set_up(stop_at="Unpacking the engine")
    assert engine_in_use() is None
    set_up()
    assert (engine_in_use(), index.starts) == ("1", [0])


@pytest.mark.parametrize("damage", ["record", "folder"])
def test_a_damaged_runtime_is_set_up_again(pinned, damage):
    set_up()
    if damage == "record":
        (home() / "runtime" / "current.json").write_text('{"name": ')
    else:
        shutil.rmtree(installation.current_runtime(home()).folder(home()))
    set_up()
    assert engine_in_use() == "1"


def test_too_little_room_is_refused_before_any_download(pinned, index, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=2 * 2**20))
    with pytest.raises(UserError, match=r"needs 5 MiB .* has 2 MiB"):
        set_up()
    assert not index.starts


def test_a_failed_upgrade_leaves_the_old_runtime_and_a_good_one_replaces_it(pinned, index):
    set_up()
    pinned["cpu"] = (index.offer("engine", "2", {"engine.py": "raise ImportError('broken')"}),)
    with pytest.raises(UserError, match="does not start"):
        set_up()
    assert engine_in_use() == "1" and "broken" in (home() / "logs" / "setup.log").read_text()
    pinned["cpu"] = (index.offer("engine", "3"),)
    set_up()
    assert (engine_in_use(), folders()) == ("3", ["cpu"])


def test_a_card_added_later_is_noticed_and_a_failing_driver_takes_nothing_away(pinned):
    set_up()
    assert SetUp(home(), [NEW_CARD]).is_for_a_new_card
    set_up(NEW_CARD)
    assert engine_in_use() == "1.13" and not SetUp(home(), []).is_needed


def test_cuda_builds_come_from_torchs_index(pinned, index, monkeypatch):
    pinned["cu126"] = (index.offer("engine", "1+cu126", folder="torch/cu126"),)
    monkeypatch.setenv("FROSTFIRE_TORCH_INDEX", f"{index.address}/torch/")
    set_up(OLD_CARD)
    assert engine_in_use() == "1+cu126"


def test_a_wheel_cannot_write_outside_its_folder(pinned, index):
    pinned["cpu"] = (index.offer("engine", "2", {"../outside.py": ""}),)
    with pytest.raises(UserError, match="leads out of its folder"):
        set_up()
    assert not list(home().rglob("outside.py"))


def test_two_set_ups_do_not_run_at_once(pinned):
    with FileLock(home() / "runtime" / "setup.lock"), pytest.raises(UserError, match="Another Frostfire"):
        set_up()
