"""How often greedy decoding gets a sentence's last word right, in `exact` and in the float32 model.

Each word is predicted from all the text before it, and counts only if every one of its tokens is the likeliest.
"""

import argparse
import re
import tempfile
from pathlib import Path

import numpy as np
import torch
from command import frostfire
from transformers import AutoModelForCausalLM, AutoTokenizer

LAST_WORD = re.compile(r"\w+(?=[.!?][\"'’”)]*(?:\s|$))")

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("text", type=Path, help="UTF-8, of 4,096 tokens at most")
    chosen = parser.parse_args()
    checkpoint, text = frostfire("pull", chosen.model)["path"], chosen.text.read_text("utf-8")
    encoded = AutoTokenizer.from_pretrained(checkpoint)(text, return_offsets_mapping=True, return_tensors="np")
    ids, (starts, ends) = encoded.input_ids, encoded.offset_mapping[0, 1:].T
    words = [(starts < word.end()) & (ends > word.start()) for word in LAST_WORD.finditer(text)]

    with tempfile.TemporaryDirectory() as folder:
        np.save(ids_path := Path(folder, "ids.npy"), ids)
        frostfire("logits", chosen.model, "--mode", "exact", "--ids", ids_path, "--out", out := Path(folder, "out.npy"))
        guesses = {"exact": np.load(out)[0].argmax(-1)}
    with torch.no_grad():
        source = AutoModelForCausalLM.from_pretrained(checkpoint, dtype=torch.float32)
        guesses["float32"] = source(torch.from_numpy(ids), use_cache=False).logits[0].argmax(-1).numpy()

    for name, guessed in guesses.items():
        right = [(guessed[:-1] == ids[0, 1:])[word].all() for word in words]
        error = np.std(right) / len(right) ** 0.5
        print(f"{name}: {sum(right)} of {len(right)}, {np.mean(right):.1%} with a standard error of {error:.1%}")
