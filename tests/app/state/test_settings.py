from pathlib import Path

import pytest

from frostfire_app.state.settings import Preferences
from frostfire_engine.errors import UserError
from frostfire_engine.protocol import Options, Sampling


def test_choices_outlive_the_run_and_modes_belong_to_models(tmp_path: Path) -> None:
    first = Preferences(tmp_path / "settings.json", Options())
    first.change(gpu="1", vram_gib=4.5, sampling=Sampling(seed=3))
    first.choose_mode("acme/parrot", "fast")
    second = Preferences(tmp_path / "settings.json", Options())
    assert second.saved == first.saved
    assert second.options("acme/parrot") == Options(mode="fast", gpu="1", vram_gib=4.5)
    assert second.options("acme/raven").mode is None


def test_a_flag_holds_until_that_setting_is_changed_and_is_never_saved(tmp_path: Path) -> None:
    preferences = Preferences(tmp_path / "settings.json", Options(gpu="emulated", vram_gib=1, bits=4))
    preferences.change(vram_gib=2.0)
    assert preferences.options() == Options(gpu="emulated", vram_gib=2, bits=4)
    assert Preferences(tmp_path / "settings.json", Options()).options() == Options(vram_gib=2)


@pytest.mark.parametrize("content", ["{", '{"version": 1, "threads": "many"}', '{"version": 99}'])
def test_an_unreadable_file_gives_the_defaults_and_is_kept(tmp_path: Path, content: str) -> None:
    (tmp_path / "settings.json").write_text(content)
    preferences = Preferences(tmp_path / "settings.json", Options())
    assert "settings.json" in preferences.unreadable and preferences.options() == Options()
    preferences.change(threads=2)
    assert (tmp_path / "settings.old.json").read_text() == content


def test_a_setting_that_cannot_be_saved_says_so_and_still_applies(tmp_path: Path) -> None:
    preferences = Preferences(tmp_path / "gone" / "settings.json", Options())
    with pytest.raises(UserError, match="Settings cannot be saved"):
        preferences.change(threads=2)
    assert preferences.options().threads == 2
