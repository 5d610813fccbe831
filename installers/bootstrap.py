"""Sets Frostfire up inside this checkout and starts it. Needs only Python's standard library.

python3 installers/bootstrap.py              opens the window
python3 installers/bootstrap.py test [...]   runs the tests; the rest goes to pytest
python3 installers/bootstrap.py ...          goes to `frostfire`
"""

import os
import platform
import signal
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
OLDEST_PYTHON = (3, 11)
COMMANDS_WITHOUT_A_WINDOW = {
    "bench", "calibrate", "export", "files", "hardware", "list", "logits", "plan", "pull", "run", "search", "selftest",
    "serve",
}  # fmt: skip


def main(words: "list[str]") -> int:
    if sys.version_info < OLDEST_PYTHON or sys.maxsize < 2**32:
        sys.exit("This Python is too old or 32-bit: start Frostfire with a 64-bit Python 3.11 or newer.")
    if sys.platform not in ("linux", "win32") or platform.machine().lower() not in ("x86_64", "amd64"):
        sys.exit("Frostfire runs only on Windows and Linux, on x86-64 processors.")
    from private_environment import PrivateEnvironment  # an older Python cannot read it

    testing = words[:1] == ["test"]
    environment = PrivateEnvironment(ROOT)
    try:
        environment.set_up(window=testing or opens_window(words), tests=testing)
    except KeyboardInterrupt:
        print("Set-up was stopped: start it again to go on.", file=sys.stderr)
        return 130
    except OSError as error:
        sys.exit(f"Set-up failed ({error}): check that {ROOT} is writable and has room, then start it again.")
    if testing:
        os.chdir(ROOT)
        return hand_over([str(environment.python), "-m", "pytest", *words[1:]])
    # -P keeps the current folder, which may be a checkpoint's, off the import path.
    return hand_over([str(environment.python), "-P", "-m", "frostfire_app.cli", *words])


def opens_window(words: "list[str]") -> bool:
    return not (COMMANDS_WITHOUT_A_WINDOW | {"-h", "--help", "--version"}).intersection(words)


def hand_over(command: "list[str]") -> int:
    if sys.platform != "win32":
        os.execv(command[0], command)
    signal.signal(signal.SIGINT, lambda *_: None)  # Ctrl-C reaches the child too, which decides what it means
    return subprocess.call(command)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
