"""Seconds from starting `frostfire run` on a prepared model to its first text, beside the usual imports."""

import argparse
import subprocess
import sys
import time
from statistics import median

from command import words

ROUNDS = 5


def seconds_to_first_byte(command: list[str]) -> float:
    start = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        assert process.stdout and process.stdout.read(1), "the command printed nothing"
        seconds = time.perf_counter() - start
        process.communicate()
    return seconds


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    commands = {
        "frostfire run": words("run", parser.parse_args().model, "--mode", "exact", "--prompt=Hi", "--max-tokens=8"),
        "import torch, transformers": [sys.executable, "-u", "-c", "import torch, transformers; print()"],
    }
    for name, command in commands.items():
        print(f"{name}: {median(seconds_to_first_byte(command) for _ in range(ROUNDS)):.2f} s")
