"""What the user chose, kept between runs, and the command line's flags laid over it for one run."""

from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Any, Literal

from frostfire_app.state.watchers import Watchers
from frostfire_engine import records
from frostfire_engine.errors import UserError
from frostfire_engine.protocol import Mode, Options, Sampling

VERSION = 1
ThemeChoice = Literal["system", "light", "dark"]


@dataclass(frozen=True)
class Settings:
    gpu: str = "auto"
    vram_gib: float | None = None
    context: int | None = None
    threads: int | None = None
    drafting: bool = True
    theme: ThemeChoice = "system"
    model: str | None = None
    modes: dict[str, Mode] = field(default_factory=dict)  # by model
    system_prompt: str = ""  # for new chats
    sampling: Sampling = field(default_factory=Sampling)


class Preferences:
    """A flag holds until the user changes that setting in the window, and is never saved."""

    def __init__(self, path: Path, flags: Options) -> None:
        self.changed = Watchers()
        self.saved = Settings()
        self.unreadable = ""  # why the file was not used
        self._path = path
        given = {option.name: getattr(flags, option.name) for option in fields(Options)}
        self._flags = {name: value for name, value in given.items() if value != getattr(Options(), name)}
        if path.exists():
            try:
                self.saved = records.load(path, Settings, VERSION, "the defaults are in use, so check Settings")
            except UserError as error:
                self.unreadable = str(error)

    def options(self, model: str | None = None) -> Options:
        saved = self.saved
        chosen = Options(
            mode=saved.modes.get(model or ""),
            gpu=saved.gpu,
            vram_gib=saved.vram_gib,
            context=saved.context,
            threads=saved.threads,
            drafting=saved.drafting,
        )
        return replace(chosen, **self._flags)

    def change(self, **values: Any) -> None:
        self.saved = replace(self.saved, **values)
        for name in values:
            self._flags.pop(name, None)
        self.changed.tell()
        try:
            if self.unreadable:
                self._path.replace(self._path.with_suffix(".old.json"))
                self.unreadable = ""
            records.save(self._path, self.saved, VERSION)
        except OSError as error:
            raise UserError(
                f"Settings cannot be saved ({error.strerror}): make room in {self._path.parent}, or make it writable."
            ) from error

    def choose_mode(self, model: str, mode: Mode | None) -> None:
        """None leaves the choice to the engine."""
        self._flags.pop("mode", None)
        others = {name: chosen for name, chosen in self.saved.modes.items() if name != model}
        self.change(modes=others | ({model: mode} if mode else {}))

    def use_cpu_for_this_run(self) -> None:
        self._flags["gpu"] = "off"
        self.changed.tell()
