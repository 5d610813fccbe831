"""The dashboard's cards. Each shows what it is given and asks the machine nothing."""

from collections.abc import Sequence

from frostfire_app.state.activity import Reading, Sample
from frostfire_app.state.sizes import format_size
from frostfire_app.ui import wording
from frostfire_app.ui.dashboard.charts import LineChart, StackedBar
from frostfire_app.ui.widgets import STRETCH, Frame, Icon, Label, Part, column, row
from frostfire_engine.hardware import Gpu, GpuReading, Machine
from frostfire_engine.protocol import Loaded

UNAVAILABLE = "unavailable"
NOTHING = "—"


class Figure(Frame):
    """A value under its caption."""

    def __init__(self, caption: str, kind: str = "strong", icon: str = "", colour: str = "") -> None:
        self.caption, self.value = Label(caption, "small"), Label(NOTHING, kind)
        marks = [Icon(icon, colour, 15)] if icon else []
        super().__init__(layout=column(row(*marks, self.caption, STRETCH, spacing=5), self.value, spacing=2))
        self.setAccessibleName(caption)


class _Card(Frame):
    def __init__(self, icon: str, colour: str, title: str, *parts: Part) -> None:
        self.emulated = Label("emulated", "fire-tag")
        self.emulated.hide()
        heading = row(Icon(icon, colour), Label(title, "heading"), STRETCH, self.emulated)
        super().__init__("card", column(heading, *parts, spacing=10, margins=16))
        self.setAccessibleName(title)


class NeuronLoadCard(_Card):
    def __init__(self) -> None:
        self._gpu = Figure("GPU, neurons a second", "figure", "flame", "fire")
        self._cpu = Figure("CPU, neurons a second", "figure", "frost", "frost")
        self._chart = LineChart("Neuron load over time", wording.count)
        super().__init__("dashboard", "muted", "Neuron load", row(self._gpu, self._cpu), self._chart)

    def show_load(self, samples: Sequence[Sample], loaded: Loaded | None, when_empty: str) -> None:
        counted = loaded is None or loaded.engine == "frostfire"
        has_gpu = loaded is not None and loaded.gpu_name is not None
        cpu = [sample.cpu_neurons_per_second for sample in samples if counted]
        gpu = [sample.gpu_neurons_per_second for sample in samples if counted and has_gpu]
        missing = NOTHING if counted else UNAVAILABLE
        self._cpu.value.setText(wording.count(cpu[-1]) if cpu else missing)
        self._gpu.value.setText(wording.count(gpu[-1]) if gpu else "not in use" if loaded and not has_gpu else missing)
        self._chart.plot({"fire": gpu, "frost": cpu}, when_empty if counted else "This engine counts no neurons.")


class SpeedCard(_Card):
    def __init__(self) -> None:
        self._speed = Figure("Tokens a second", "figure")
        self._chart = LineChart("Tokens a second over time", "{:g}".format)
        super().__init__("bolt", "muted", "Speed", self._speed, self._chart)

    def show_speed(self, samples: Sequence[Sample], when_empty: str) -> None:
        speeds = [sample.tokens_per_second for sample in samples]
        self._speed.value.setText(f"{speeds[-1]:.1f}" if speeds else NOTHING)
        self._chart.plot({"muted": speeds}, when_empty)


class PlacementCard(_Card):
    def __init__(self) -> None:
        self._bar = StackedBar("Hot and cold neurons")
        self._hot = Figure("Hot, on the GPU", icon="flame", colour="fire")
        self._cold = Figure("Cold, on the CPU", icon="frost", colour="frost")
        self._meaning = Label(kind="small", wrap=True)
        super().__init__("models", "muted", "Placement", self._meaning, STRETCH, self._bar, row(self._hot, self._cold))

    def show_placement(self, loaded: Loaded | None) -> None:
        hot, cold = (loaded.hot_neurons, loaded.cold_neurons) if loaded else (0, 0)
        self._meaning.setText(_about_placement(loaded))
        self._bar.fill({"fire": hot, "frost": cold}, hot + cold)
        for figure, neurons in ((self._hot, hot), (self._cold, cold)):
            figure.value.setText(f"{neurons:,} ({neurons / (hot + cold):.0%})" if hot + cold else NOTHING)


def _about_placement(loaded: Loaded | None) -> str:
    if loaded and loaded.engine != "frostfire":
        return "This engine places whole layers, not neurons."
    if loaded and loaded.gpu_name is None:
        return "No graphics card is in use, so every neuron runs on the processor."
    if loaded and not loaded.cold_neurons:
        return "Every neuron fits on the graphics card."
    return "The neurons that matter most go to the graphics card."


class _MemoryCard(_Card):
    def __init__(self, icon: str, colour: str, title: str, memory: str, *figures: Figure) -> None:
        self._colour = colour
        self.about = Label(kind="small", wrap=True)
        self._used, self._ours = Figure(f"{memory} in use"), Figure("By the model")
        self._bar = StackedBar(f"{memory} in use")
        self.sensors = Frame(layout=row(*figures))
        self.sensors.hide()
        self.figures = Frame(layout=column(self.sensors, self._bar, row(self._used, self._ours), spacing=10))
        super().__init__(icon, colour, title, self.about, STRETCH, self.figures)

    def show_memory(self, used: int | None, total: int | None, ours: int | None) -> None:
        self._ours.value.setText(NOTHING if ours is None else format_size(ours))
        if used is None or total is None:
            self._used.value.setText(UNAVAILABLE)
            self._bar.fill({}, 0)
        else:
            self._used.value.setText(f"{format_size(used)} of {format_size(total)}")
            self._bar.fill({self._colour: ours or 0, "faint": used - (ours or 0)}, total)


class GpuCard(_MemoryCard):
    def __init__(self) -> None:
        self._sensors = Figure("Busy"), Figure("Temperature"), Figure("Power")
        super().__init__("flame", "fire", "Graphics card", "VRAM", *self._sensors)

    def show_card(self, about: str, reading: GpuReading | None, ours: int | None) -> None:
        """`reading` is None where there is no card to read."""
        self.about.setText(about)
        self.figures.setVisible(reading is not None)
        if reading:
            self.sensors.show()
            values = (reading.use_percent, "%"), (reading.temperature_celsius, " °C"), (reading.power_watts, " W")
            for figure, (value, unit) in zip(self._sensors, values, strict=True):
                figure.value.setText(UNAVAILABLE if value is None else f"{value:.0f}{unit}")
            self.show_memory(reading.used_bytes, reading.total_bytes, ours)

    def show_emulated(self, ours: int | None, budget: int | None) -> None:
        """It has no sensors, and no other program shares it."""
        self.about.setText("An emulated card that computes on the CPU. Its figures are not a real card's.")
        self.figures.show()
        self.sensors.hide()
        self.show_memory(ours or 0, budget, ours)


class CpuCard(_MemoryCard):
    def __init__(self) -> None:
        super().__init__("frost", "frost", "Processor and RAM", "RAM")

    def show_cpu(self, machine: Machine, reading: Reading, ours: int | None) -> None:
        self.about.setText(f"{machine.cpu_name}, {machine.cores} core{'s' * (machine.cores != 1)} available")
        self.show_memory(reading.ram_used_bytes, reading.ram_total_bytes, ours)


def about_gpu(machine: Machine, card: Gpu | None, choice: str) -> str:
    if card:
        return f"{card.name}, switched off for Frostfire" if choice == "off" else card.name
    if machine.gpus:
        return "The chosen card is not in this PC: pick another in Settings."
    return machine.gpu_problem or wording.NO_GPU
