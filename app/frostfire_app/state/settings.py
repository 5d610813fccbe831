"""What the user chose, kept between runs, and the command line's flags laid over it for one run."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, field, fields, replace
from functools import reduce
from itertools import count
from pathlib import Path
from typing import Any, Literal

from frostfire_app.state.watchers import Watchers
from frostfire_engine import records
from frostfire_engine.errors import NewerFormatError, UserError
from frostfire_engine.protocol import Mode, Options, Sampling

VERSION = 3
ThemeChoice = Literal["system", "light", "dark"]


@dataclass(frozen=True)
class Settings:
    gpu: str = "auto"
    vram_gib: float | None = None
    context: int | None = None
    threads: int | None = None
    drafting: bool = True
    calibrate_on_chats: bool = False
    theme: ThemeChoice = "system"
    model: str | None = None
    modes: dict[str, Mode] = field(default_factory=dict)  # by model
    system_prompt: str = ""  # for new chats
    sampling: Sampling = field(default_factory=Sampling)
    model_folders: tuple[str, ...] = ()  # beside the one under FROSTFIRE_HOME
    download_folder: str = ""  # one of those, or else the one under FROSTFIRE_HOME
    keep_every_mode: bool = False
    speed_limit_mib: float | None = None  # a second
    mirror: str = ""
    proxy: str = ""
    token_sites: tuple[str, ...] = ()  # those that have a token in the system's keyring


Edit = Callable[[Settings], Settings]


class Preferences:
    """A flag holds until the user changes that setting in the window, and is never saved.

    `named` lists flags that were given, for those whose value is also the default.
    """

    def __init__(self, path: Path, flags: Options, named: Collection[str] = ()) -> None:
        self.changed = Watchers()
        self.saved = Settings()
        self.problem = ""  # why the file was not read or written; changes still hold for this run
        self._path = path
        self._unwritten: list[Edit] = []
        given = {option.name: getattr(flags, option.name) for option in fields(Options)}
        self._flags = {name: it for name, it in given.items() if name in named or it != getattr(Options(), name)}
        try:
            self.saved = self._read()
        except (UserError, OSError) as error:
            self.problem = self._explain(error)

    def options(self, model: str | None = None) -> Options:
        saved = self.saved
        mode = saved.modes.get(model or "")
        chosen = Options(
            mode=None if self._width_rules_out(mode) else mode,
            gpu=saved.gpu,
            vram_gib=saved.vram_gib,
            context=saved.context,
            threads=saved.threads,
            drafting=saved.drafting,
        )
        return replace(chosen, **self._flags)

    def change(self, **values: Any) -> None:
        for name in values:
            self._flags.pop(name, None)
        self._apply(lambda settings: replace(settings, **values))

    def choose_mode(self, model: str, mode: Mode | None) -> None:
        """None leaves the choice to the engine."""

        def edit(settings: Settings) -> Settings:
            others = {name: chosen for name, chosen in settings.modes.items() if name != model}
            return replace(settings, modes=others | ({model: mode} if mode else {}))

        self._flags.pop("mode", None)
        if self._width_rules_out(mode):
            del self._flags["bits"]
        self._apply(edit)

    def use_cpu_for_this_run(self) -> None:
        self._flags["gpu"] = "off"
        self.changed.tell()

    def _width_rules_out(self, mode: Mode | None) -> bool:
        return mode == "exact" and self._flags.get("bits") not in (None, 8)

    def _apply(self, edit: Edit) -> None:
        self.saved = edit(self.saved)
        self._unwritten.append(edit)
        try:
            self._write()
            self.problem, self._unwritten = "", []
        except (UserError, OSError) as error:
            self.problem = self._explain(error)
        self.changed.tell()

    def _read(self) -> Settings:
        if not self._path.exists():
            return self.saved
        return records.load(self._path, Settings, VERSION, "the defaults are in use, so check Settings")

    def _write(self) -> None:
        """Edits the file as it is now, since another window or a newer Frostfire may have written it."""
        try:
            settings = reduce(lambda settings, edit: edit(settings), self._unwritten, self._read())
        except NewerFormatError:
            raise
        except UserError:
            copies = (self._path.with_suffix(f".damaged-{number}.json") for number in count(1))
            self._path.rename(next(copy for copy in copies if not copy.exists()))
            settings = self.saved
        records.save(self._path, settings, VERSION)

    def _explain(self, error: Exception) -> str:
        if isinstance(error, OSError):
            return f"Settings cannot be saved ({error.strerror}): make room for {self._path}, or make it writable."
        return str(error) + " Until then, settings are not saved." * isinstance(error, NewerFormatError)
