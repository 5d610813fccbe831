"""llama.cpp's logits or speed on a GGUF file, for from_gguf.py. Needs only llama-cpp-python."""

import argparse
import time
from pathlib import Path

import numpy as np
from llama_cpp import Llama


def decoding_seconds(model: Llama, prompt: list[int], rest: list[int]) -> float:
    model.reset()
    model.eval(prompt)
    start = time.perf_counter()
    for token in rest:
        model.eval([token])
    return time.perf_counter() - start


def logits_of(model: Llama, ids: list[int]) -> np.ndarray:
    model.reset()
    model.eval(ids)
    return np.array(model.scores[: len(ids)])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file")
    parser.add_argument("ids", type=Path)
    task = parser.add_mutually_exclusive_group(required=True)
    task.add_argument("--out", type=Path, help="for the logits")
    task.add_argument("--time", type=int, nargs=2, metavar=("PROMPT_TOKENS", "GENERATED"))
    chosen = parser.parse_args()
    texts = np.load(chosen.ids).tolist()
    settings = {"n_ctx": len(texts[0]), "n_threads": 2, "n_threads_batch": 2, "flash_attn": True, "verbose": False}
    peer = Llama(chosen.file, logits_all=bool(chosen.out), **settings)
    if chosen.out:
        np.save(chosen.out, np.stack([logits_of(peer, text) for text in texts]))
    else:
        read, generated = chosen.time
        _warm_up, *runs = (decoding_seconds(peer, texts[0][:read], texts[0][read:][:generated]) for _ in range(3))
        print(generated / min(runs))
