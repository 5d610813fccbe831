"""The Dashboard page. While it is hidden it reads nothing and draws nothing."""

from PySide6.QtCore import QTimer
from PySide6.QtGui import QHideEvent, QShowEvent
from PySide6.QtWidgets import QGridLayout

from frostfire_app.state.activity import Reading, card_to_chart, take_reading
from frostfire_app.state.workspace import Workspace
from frostfire_app.ui import wording
from frostfire_app.ui.dashboard.cards import CpuCard, GpuCard, NeuronLoadCard, PlacementCard, SpeedCard, about_gpu
from frostfire_app.ui.widgets import Label, ScrollPage, column
from frostfire_engine.hardware import Gpu
from frostfire_engine.protocol import Options

POLL_MILLISECONDS = 1000


class DashboardPage(ScrollPage):
    def __init__(self, workspace: Workspace) -> None:
        self._status = Label(kind="muted", wrap=True)
        self._load, self._speed = NeuronLoadCard(), SpeedCard()
        self._gpu, self._cpu, self._placement = GpuCard(), CpuCard(), PlacementCard()
        grid = QGridLayout()
        grid.setSpacing(14)
        grid.addWidget(self._load, 0, 0, 1, 2)
        grid.addWidget(self._speed, 0, 2)
        for index, card in enumerate((self._gpu, self._cpu, self._placement)):
            grid.addWidget(card, 1, index)
            grid.setColumnStretch(index, 1)
        grid.setRowStretch(0, 1)
        heading = column(Label("Dashboard", "title"), self._status, spacing=4)
        super().__init__(column(heading, grid, spacing=16, margins=24, grow=grid), 1400)

        self._workspace = workspace
        self._reading: Reading | None = None
        self._reading_pending = False
        self._poll = QTimer(self, interval=POLL_MILLISECONDS)
        self._poll.timeout.connect(self._read)
        workspace.changed.add(self._refresh)
        workspace.session.activity.changed.add(self._refresh)

    def showEvent(self, event: QShowEvent) -> None:
        super().showEvent(event)
        self._poll.start()
        self._read()
        self._refresh()

    def hideEvent(self, event: QHideEvent) -> None:
        super().hideEvent(event)
        self._poll.stop()

    def _options(self) -> Options:
        loaded = self._workspace.session.loaded
        return loaded.options if loaded else self._workspace.preferences.options()

    def _card(self) -> Gpu | None:
        machine, loaded = self._workspace.machine, self._workspace.session.loaded
        name_in_use = loaded.facts.gpu_name if loaded else None
        return card_to_chart(machine, self._options().gpu, name_in_use) if machine else None

    def _read(self) -> None:
        if not self._reading_pending:  # a hung driver must not collect a thread a second
            self._reading_pending = True
            card = self._card()
            self._workspace.runner.run(lambda: take_reading(card), self._on_read)

    def _on_read(self, reading: Reading) -> None:
        self._reading, self._reading_pending = reading, False
        self._refresh()

    def _refresh(self) -> None:
        if not self._poll.isActive():
            return
        session, machine = self._workspace.session, self._workspace.machine
        activity, facts = session.activity, session.loaded.facts if session.loaded else None
        self._status.setText(self._status_line())
        when_empty = "Send a message to see this move." if facts else "No model is loaded."
        self._load.show_load(activity.samples, facts, when_empty)
        self._speed.show_speed(activity.samples, when_empty)
        self._placement.show_placement(facts)
        options, card = self._options(), self._card()
        for shown in (self._load, self._speed, self._placement, self._gpu):
            shown.emulated.setVisible(options.gpu == "emulated")
        if machine and self._reading:
            vram = activity.vram_bytes if facts else None
            if options.gpu == "emulated":
                self._gpu.show_emulated(vram, None if options.vram_gib is None else round(options.vram_gib * 2**30))
            else:
                self._gpu.show_card(about_gpu(machine, card, options.gpu), self._reading.gpu if card else None, vram)
            self._cpu.show_cpu(machine, self._reading, activity.ram_bytes if facts else None)

    def _status_line(self) -> str:
        job, loaded = self._workspace.session.job, self._workspace.session.loaded
        state = job and (job.progress.stage if job.progress else "Writing a reply")
        if loaded is None:
            return state or "No model is loaded. Send a message, or load one on the Models page."
        facts = loaded.facts
        parts = [
            wording.short_name(loaded.files.name),
            facts.mode or "LLM.int8()",
            wording.loaded_drift(facts, self._workspace.shelf.named(loaded.files.name)),
            f"context of {facts.context:,} tokens",
            state or "Idle, showing the latest replies" * bool(self._workspace.session.activity.samples) or "Idle",
        ]
        return "  ·  ".join(filter(None, parts))
