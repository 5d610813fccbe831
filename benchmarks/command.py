"""Runs the `frostfire` command as the figures in docs/performance.md were taken: on the CPU, with two threads."""

import json
import subprocess
import sys
from typing import Any


def words(*arguments: object) -> list[str]:
    return [sys.executable, "-m", "frostfire_app.cli", *map(str, arguments), "--gpu", "off", "--threads", "2"]


def frostfire(*arguments: object) -> dict[str, Any]:
    return json.loads(subprocess.run(words(*arguments, "--json"), check=True, stdout=subprocess.PIPE).stdout)
