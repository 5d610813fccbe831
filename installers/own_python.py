"""The Python that an installer carries: conda-forge's, pinned in python_pins.json, less what Frostfire never uses."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path
from typing import Any

from pruning import remove

PINS = Path(__file__).with_name("python_pins.json")
CONDA_PLATFORMS = {"linux": "linux-64", "win32": "win-64"}
MICROMAMBA = ("micromamba", "create", "--yes", "--quiet", "--override-channels", "--channel", "conda-forge")
LINUX_PREFIX = "/opt/frostfire/python"  # OpenSSL reads its settings from there, so only root may be able to write it
STANDARD_LIBRARY = {"linux": "lib/python3.11", "win32": "Lib"}
UNUSED_MODULES = ("test", "tkinter", "idlelib", "turtledemo", "turtle.py", "ensurepip", "lib2to3", "config-*", "curses")
UNUSED = {
    "linux": (
        *("conda-meta", "include", "share", "man", "ssl", "sbin", "etc", "compiler_compat", "x86_64-*", "lib/**/*.a"),
        *("lib/pkgconfig", "lib/cmake", "lib/python3.1", "lib/libatomic*", "lib/libitm*", "lib/libquadmath*"),
        *(f"lib/*/lib-dynload/{name}*" for name in ("_tkinter", "_curses", "readline", "_test", "nis", "_crypt")),
    ),
    "win32": (
        *("conda-meta", "include", "libs", "share", "etc", "bin", "lib", "Library", "Scripts", "Tools", "**/*.pdb"),
        *("DLLs/_tkinter*", "DLLs/_test*", "DLLs/*.lib"),
    ),
}


def create(system: str, prefix: Path) -> list[dict[str, Any]]:
    """Gives conda's record of each package."""
    pinned = json.loads(PINS.read_bytes())[system]
    options = ["--platform", CONDA_PLATFORMS[system], "--no-deps", "--no-pyc", "--always-copy", "--prefix", str(prefix)]
    options += ["--relocate-prefix", LINUX_PREFIX] if system == "linux" else []
    subprocess.run([*MICROMAMBA, *options, *pinned], env=os.environ | {"CONDA_OVERRIDE_WIN": "10"}, check=True)
    # micromamba adds a pip whatever it is told. The pinned one comes with the window's libraries.
    remove(prefix, "conda-meta/pip-*", "**/site-packages/*")
    packages = [json.loads(path.read_bytes()) for path in sorted(prefix.glob("conda-meta/*.json"))]
    if {"{name}={version}={build}".format(**it): it["sha256"] for it in packages} != pinned:
        sys.exit(f"conda-forge's packages do not match {PINS.name}: check the mirror, or clean micromamba's cache.")
    if system == "win32":  # beside python.exe, Windows finds them without conda's activation
        for library in prefix.glob("Library/bin/*.dll"):
            shutil.copy(library, prefix)
    else:
        for command in prefix.glob("bin/*"):
            if command.name not in ("python3", "python3.11"):
                command.unlink()
    remove(prefix, *UNUSED[system], "**/__pycache__")
    remove(prefix / STANDARD_LIBRARY[system], *UNUSED_MODULES)
    return packages
