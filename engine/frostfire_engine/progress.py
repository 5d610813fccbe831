"""How long work tells the user what it is doing."""

from collections.abc import Callable

Report = Callable[[str, int, int], None]  # stage, done, total; raises CancelledError once the user has stopped the work
Notify = Callable[[str], None]
