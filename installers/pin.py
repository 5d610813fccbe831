"""Records the name, size and SHA-256 of every wheel that the installers carry or fetch. Needs `uv` on the PATH.

A build of torch that none of pip's sources offers is left out: set FROSTFIRE_TORCH_INDEX to pin them all.
"""

import hashlib
import os
import re
import subprocess
import sys
import tempfile
import tomllib
from collections.abc import Iterable
from pathlib import Path

import checkout
import torch_builds
from frostfire_app.setup import pins
from frostfire_app.setup.sources import Sources

UV_PLATFORMS = {"linux": f"x86_64-manylinux_2_{pins.GLIBC_MINOR}", "win32": "x86_64-pc-windows-msvc"}
ENGINE_ONLY = {
    "accelerate", "bitsandbytes", "jinja2", "llguidance", "safetensors", "scipy", "tokenizers", "torch", "transformers",
}  # fmt: skip
# By runtime: the local version of its torch, which pip's default index leaves off, and its extra in pyproject.toml.
RUNTIMES = {
    "linux": {
        "cu130": ("", "cuda13"),
        "cu126": ("+cu126", "cuda12"),
        "cpu": ("+cpu", None),
        "cpu-cuda12": ("+cpu", "cuda12"),
    },
    "win32": {
        "cu130": ("+cu130", "cuda13"),
        "cu126": ("+cu126", "cuda12"),
        "cpu": ("", None),
        "cpu-cuda12": ("", "cuda12"),
        "cpu-cuda13": ("", "cuda13"),
    },
}


def pin_system(system: str, sources: Sources) -> dict[str, pins.Wheels]:
    project = tomllib.loads((checkout.ROOT / "pyproject.toml").read_text("utf-8"))["project"]
    needs = {re.split(r"[^\w-]", line)[0]: line for line in project["dependencies"]}
    window = resolve(system, ["pip", *(line for name, line in needs.items() if name not in ENGINE_ONLY)])
    sets = {pins.WINDOW: tuple(describe(sources, release) for release in window)}
    for name, (build, extra) in RUNTIMES[system].items():
        if not (links := sources.links("torch", version := torch_builds.VERSION + build)):
            print(f"{system}: {name} is left out, since no source offers torch {version}.", file=sys.stderr)
            continue
        wanted = [*window, *(line for name, line in needs.items() if name != "torch")]
        wanted += [f"torch @ {links[0].url_without_fragment}", *project["optional-dependencies"].get(extra, [])]
        releases = [f"torch=={version}" if it.startswith("torch ") else it for it in resolve(system, wanted)]
        sets[name] = tuple(describe(sources, release) for release in releases if release not in window)
    return sets


def resolve(system: str, requirements: Iterable[str]) -> list[str]:
    """pip reads environment markers as this PC would, so it cannot resolve for another system."""
    python = "{}.{}".format(*pins.PYTHON)
    command = ["uv", "pip", "compile", "-", "--quiet", "--no-header", "--no-annotate", "--no-build", "--system-certs"]
    command += ["--python", sys.executable, "--python-version", python, "--python-platform", UV_PLATFORMS[system]]
    return subprocess.check_output(
        command, input="\n".join(requirements), text=True, cwd=tempfile.gettempdir()
    ).splitlines()


def describe(sources: Sources, release: str) -> pins.Wheel:
    link = sources.links(*release.split("=="))[0]
    if link.is_file:
        path = Path(link.file_path)
        with path.open("rb") as file:
            return pins.Wheel(link.filename, path.stat().st_size, hashlib.file_digest(file, "sha256").hexdigest())
    if link.hash_name != "sha256":
        sys.exit(f"The index gives no SHA-256 for {link.filename}: use one that does.")
    return pins.Wheel(link.filename, sources.size(link.url_without_fragment), link.hash)


if __name__ == "__main__":
    for each in RUNTIMES:
        with Sources(each, os.environ.get("FROSTFIRE_TORCH_INDEX", "")) as found:
            pins.write(each, pin_system(each, found))
