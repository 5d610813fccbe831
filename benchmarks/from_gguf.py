"""The default store for a GGUF file: its size, its KL from that file, and its decoding speed beside llama.cpp's."""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import torch
from command import frostfire
from drift import mean_kl

from frostfire_engine.calibrate.source import Source
from frostfire_engine.checkpoints.folder import fingerprint, source_bytes
from frostfire_engine.checkpoints.pretrained import load_chat_format
from frostfire_engine.prepared import load_calibration

TEXTS, TOKENS = 2, 512
PROMPT_TOKENS, GENERATED = 256, 64


@torch.no_grad()
def float32_logits(file: Path, ids: np.ndarray) -> np.ndarray:
    """From transformers' layers, filled with the file's weights one at a time."""
    source = Source(file)
    state, calls = source.enter(torch.from_numpy(ids))
    for number, call in enumerate(calls):
        with source.layer(number):
            state = call(state)
    normed = source.final_norm(state) * source.architecture.logit_scale
    return torch.cat([normed @ block.T for _, block in source.head_blocks()], -1).numpy()


def store_bytes(home: Path, file: Path, mode: str) -> int:
    """With the profile that is kept beside it."""
    stores = (record.parent for record in home.rglob(f"{mode}/calibration.json"))
    (store,) = (folder for folder in stores if load_calibration(folder).source == fingerprint(file))
    paths = [*store.rglob("*"), *store.parent.iterdir()]
    return sum(path.stat().st_size for path in paths if path.is_file())


def llama_cpp(python: str, *arguments: object) -> str:
    words = [python, str(Path(__file__).with_name("llama_cpp_side.py")), *map(str, arguments)]
    return subprocess.run(words, check=True, stdout=subprocess.PIPE, text=True).stdout


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path)
    parser.add_argument("text", type=Path)
    parser.add_argument("home", type=Path, help="a folder to use as FROSTFIRE_HOME")
    parser.add_argument("--peer", default=sys.executable, help="a Python that has llama-cpp-python")
    parser.add_argument("--rounds", type=int, default=2, help="of timing both in turn; 0 times nothing")
    parser.add_argument("--only-speed", action="store_true")
    chosen = parser.parse_args()
    os.environ["FROSTFIRE_HOME"] = str(chosen.home)
    file, calibrated = chosen.file, frostfire("calibrate", chosen.file)
    growth = store_bytes(chosen.home, file, calibrated["mode"]) / source_bytes(file)
    print(f"{calibrated['mode']}: {growth:.4f} times the file; calibration measured a KL of {calibrated['kl']:.4f}")
    encoded = load_chat_format(file).tokenizer.encode(chosen.text.read_text("utf-8"), add_special_tokens=False)
    ids = np.array(encoded.ids[: TEXTS * TOKENS]).reshape(TEXTS, TOKENS)
    with tempfile.TemporaryDirectory() as scratch:
        ids_file, ours, theirs = (Path(scratch, f"{name}.npy") for name in ("ids", "ours", "theirs"))
        np.save(ids_file, ids)
        if not chosen.only_speed:
            frostfire("logits", file, "--ids", ids_file, "--out", ours)
            llama_cpp(chosen.peer, file, ids_file, "--out", theirs)
            exact = float32_logits(file, ids)
            drifts = (mean_kl(exact, np.load(it)) for it in (ours, theirs))
            print("KL from the file in float32: Frostfire {:.4f}, llama.cpp {:.4f}".format(*drifts))
            print(f"Frostfire's KL from llama.cpp: {mean_kl(np.load(theirs), np.load(ours)):.4f}")
        for _ in range(chosen.rounds):
            lengths = "--prompt-tokens", PROMPT_TOKENS, "--generate", GENERATED
            speed = frostfire("bench", file, "--text", chosen.text, *lengths)["decode_tps"]
            peer = float(llama_cpp(chosen.peer, file, ids_file, "--time", PROMPT_TOKENS, GENERATED))
            print(f"Decoding: Frostfire {speed:.1f}, llama.cpp {peer:.1f} tokens a second ({speed / peer:.2f} times)")
