from pathlib import Path

import pytest

from frostfire_app.state.settings import Preferences, Settings
from frostfire_app.state.tuning import Tuning
from frostfire_engine.protocol import Options


def test_choices_outlive_the_run_and_modes_belong_to_models(tmp_path: Path) -> None:
    first = Preferences(tmp_path / "settings.json", Options())
    first.change(gpu="1", vram_gib=4.5, sampling=Tuning(seed=3))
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


def test_a_flag_that_names_the_default_holds_too(tmp_path: Path) -> None:
    Preferences(tmp_path / "settings.json", Options()).change(gpu="off")
    assert Preferences(tmp_path / "settings.json", Options(), named=["gpu"]).options().gpu == "auto"


def test_a_narrow_width_sets_a_saved_exact_aside_until_exact_is_chosen_again(tmp_path: Path) -> None:
    Preferences(tmp_path / "settings.json", Options()).choose_mode("acme/parrot", "exact")
    preferences = Preferences(tmp_path / "settings.json", Options(bits=4))
    assert preferences.options("acme/parrot") == Options(bits=4)
    preferences.choose_mode("acme/parrot", "exact")
    assert preferences.options("acme/parrot") == Options(mode="exact")


def test_a_file_of_the_first_version_opens_and_shares_no_chats(tmp_path: Path) -> None:
    (tmp_path / "settings.json").write_text('{"version": 1, "threads": 3}')
    preferences = Preferences(tmp_path / "settings.json", Options())
    assert (preferences.problem, preferences.saved.threads, preferences.saved.calibrate_on_chats) == ("", 3, False)


def test_a_file_of_the_second_version_opens_with_one_model_folder_and_no_mirror(tmp_path: Path) -> None:
    (tmp_path / "settings.json").write_text('{"version": 2, "calibrate_on_chats": true, "modes": {"a/b": "fast"}}')
    preferences = Preferences(tmp_path / "settings.json", Options())
    assert (preferences.problem, preferences.saved) == ("", Settings(calibrate_on_chats=True, modes={"a/b": "fast"}))


def test_sampling_of_the_third_version_keeps_what_the_user_changed(tmp_path):
    sampling = '"temperature": 0.0, "top_p": 0.95, "top_k": 40, "min_p": 0.0, "repetition_penalty": 1.0, "seed": 7'
    (tmp_path / "settings.json").write_text(
        f'{{"version": 3, "sampling": {{{sampling}, "stop": [], "max_tokens": null}}}}'
    )
    assert Preferences(tmp_path / "settings.json", Options()).saved.sampling == Tuning(temperature=0, seed=7)


def test_a_models_own_context_comes_before_the_common_one(tmp_path):
    preferences = Preferences(tmp_path / "settings.json", Options())
    preferences.change(context=2048)
    preferences.choose_context("a/long", 8192)
    preferences.choose_context("a/automatic", None)
    assert [preferences.options(name).context for name in ("a/long", "a/automatic", "a/other")] == [8192, None, 2048]


def test_every_damaged_file_gives_the_defaults_and_is_kept(tmp_path: Path) -> None:
    contents = ["{", '{"version": 1, "threads": "many"}', f'{{"version": 1, "vram_gib": {10**400}}}']
    for content in contents:
        (tmp_path / "settings.json").write_text(content)
        preferences = Preferences(tmp_path / "settings.json", Options())
        assert "settings.json is damaged" in preferences.problem and preferences.options() == Options()
        preferences.change(threads=2)
    assert [path.read_text() for path in sorted(tmp_path.glob("settings.damaged-*.json"))] == contents
    assert Preferences(tmp_path / "settings.json", Options()).options() == Options(threads=2)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ('{"version": 1,\n"threads" 2}', "line 2"),
        ('{"version": 1, "sampling": {"top_k": "9"}}', "sampling: top_k: expected int, found '9'"),
        ('{"version": 1, "thread": 2}', "'thread' is unknown"),
    ],
)
def test_a_slip_in_the_file_is_named(tmp_path: Path, content: str, cause: str) -> None:
    (tmp_path / "settings.json").write_text(content)
    assert cause in Preferences(tmp_path / "settings.json", Options()).problem


def test_a_newer_file_is_never_written_over(tmp_path: Path) -> None:
    path, newer = tmp_path / "settings.json", '{"version": 99}'
    opened_before = Preferences(path, Options())
    path.write_text(newer)
    for preferences in (opened_before, Preferences(path, Options())):
        preferences.change(threads=2)
        preferences.choose_mode("acme/parrot", "fast")
        assert "newer Frostfire" in preferences.problem
        assert preferences.options("acme/parrot") == Options(mode="fast", threads=2)
        assert [file.read_text() for file in tmp_path.iterdir()] == [newer]


def test_two_windows_keep_each_others_changes(tmp_path: Path) -> None:
    first, second = (Preferences(tmp_path / "settings.json", Options()) for _ in range(2))
    first.change(system_prompt="Be brief.")
    first.choose_mode("acme/parrot", "fast")
    second.choose_mode("acme/raven", "exact")
    saved = Preferences(tmp_path / "settings.json", Options()).saved
    assert (saved.system_prompt, saved.modes) == ("Be brief.", {"acme/parrot": "fast", "acme/raven": "exact"})


def test_a_setting_that_cannot_be_saved_still_applies_and_is_saved_later(tmp_path: Path) -> None:
    path = tmp_path / "settings.json"
    path.mkdir()
    preferences = Preferences(path, Options())
    preferences.change(threads=2)
    assert "Settings cannot be saved" in preferences.problem and preferences.options().threads == 2
    path.rmdir()
    Preferences(path, Options()).change(gpu="off")
    preferences.change(context=512)
    assert not preferences.problem
    assert Preferences(path, Options()).options() == Options(gpu="off", threads=2, context=512)
