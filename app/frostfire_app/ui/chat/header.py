"""The strip above a chat: the model, its mode and its drift."""

from functools import partial

from PySide6.QtWidgets import QSizePolicy

from frostfire_app.state.library.library import Model
from frostfire_app.state.workspace import Workspace
from frostfire_app.ui import wording
from frostfire_app.ui.fields import Choice
from frostfire_app.ui.widgets import STRETCH, Button, Frame, Label, plain_tooltip, row, set_look
from frostfire_engine.protocol import MODES, Mode


class Header(Frame):
    def __init__(self, workspace: Workspace) -> None:
        super().__init__("header")
        self._workspace = workspace
        self._model = Choice("Model", workspace.use)
        self._model.setPlaceholderText("No model yet")
        self._model.setSizePolicy(QSizePolicy.Policy.Preferred, QSizePolicy.Policy.Fixed)
        self._model.setMinimumWidth(150)
        self._model.setMaximumWidth(300)
        self._modes = {mode: Button(mode.title(), partial(self._switch_to, mode), kind="segment") for mode in MODES}
        for mode, button in self._modes.items():
            button.setCheckable(True)
            button.setToolTip(plain_tooltip(wording.MODE_HELP[mode]))
        self._segments = Frame("segments", row(*self._modes.values(), spacing=0, margins=2))
        self._drift = Label(kind="small")
        self._drift.setToolTip(plain_tooltip(wording.DRIFT_HELP))
        self._device = Label(kind="frost-tag")
        self.tune = Button("Chat settings", icon="sliders", icon_only=True)
        self.tune.setCheckable(True)
        parts = self._model, self._segments, self._drift, STRETCH, self._device, self.tune
        self.setLayout(row(*parts, spacing=12, margins=(16, 10, 14, 10)))
        workspace.changed.add(self._refresh)
        self._refresh()

    def _refresh(self) -> None:
        shelf, session = self._workspace.shelf, self._workspace.session
        model = shelf.chosen
        names = [wording.short_name(ready.files.name) for ready in shelf.ready]
        choices = [
            (name if names.count(name) == 1 else ready.files.name, ready.files)
            for name, ready in zip(names, shelf.ready, strict=True)
        ]
        self._model.offer(choices, model and model.files)
        self._model.setEnabled(self._workspace.answering_model is not None)

        engine = self._workspace.preferences.options().engine
        if model and session.loaded and session.loaded.files == model.files:
            engine = session.loaded.facts.engine  # a model with no fast path falls back to transformers
        has_modes = engine == "frostfire"
        mode, drift = self._mode_and_drift(model) if model else (None, "")
        self._segments.setVisible(model is not None and has_modes)
        self._segments.setEnabled(session.can_begin)
        for name, button in self._modes.items():
            button.setChecked(name == mode)
            button.setEnabled(model is None or model.can_run_in(name))
        drift = drift or "drift not measured yet"
        if mode is None:
            drift = f"automatic mode, {drift}"
        self._drift.say("" if model is None else drift if has_modes else "LLM.int8(), drift not measured")

        facts = session.loaded.facts if session.loaded else None
        on_gpu = facts is not None and facts.gpu_name is not None
        set_look(self._device, "kind", "fire-tag" if on_gpu else "frost-tag")
        gpu = "Emulated GPU" if facts and facts.emulated else "GPU"
        self._device.say("" if facts is None else f"{gpu} + CPU" if on_gpu else "CPU only")

    def _mode_and_drift(self, model: Model) -> tuple[Mode | None, str]:
        session = self._workspace.session
        if session.loaded and session.is_current(model.files):
            facts = session.loaded.facts
            is_unnamed = session.loaded.options.mode is None and model.falls_short_of(facts.mode)
            return None if is_unnamed else facts.mode, wording.loaded_drift(facts, model)
        options = self._workspace.preferences.options(model.files.name)
        drifts = wording.drifts(model)
        return options.mode, drifts.get(options.mode, "") if options.mode and options.bits is None else ""

    def _switch_to(self, mode: Mode) -> None:
        if model := self._workspace.answering_model:
            self._workspace.preferences.choose_mode(model.name, mode)
            self._workspace.session.load(model)
