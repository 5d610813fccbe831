"""The RAM that `frostfire plan` predicts for a calibrated model, beside the worker's peak with the context filled."""

import argparse
from pathlib import Path

from command import frostfire
from tokenizers import Tokenizer

from frostfire_engine.calibrate.texts import shipped

SPARE_TOKENS = 128  # for the chat template and the reply

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="a Hub id or a folder, calibrated in that mode")
    parser.add_argument("--mode", default="exact")
    parser.add_argument("--context", type=int, default=4096)
    given = parser.parse_args()
    tokenizer = Tokenizer.from_file(str(Path(frostfire("pull", given.model)["path"], "tokenizer.json")))
    ids = tokenizer.encode("\n\n".join(shipped("check") + shipped("fit"))).ids
    prompt = tokenizer.decode(ids[: given.context - SPARE_TOKENS])
    options = given.model, "--mode", given.mode, "--context", given.context
    predicted = frostfire("plan", *options)["ram_bytes"]
    reply = frostfire("run", *options, f"--prompt={prompt}", "--max-tokens=32", "--temperature=0")
    measured, tokens = reply["peak_rss_bytes"], reply["prompt_tokens"] + reply["completion_tokens"]
    print(
        f"{given.model}, {given.mode}, {tokens} tokens: predicted {predicted / 1e6:.0f} MB, "
        f"measured {measured / 1e6:.0f} MB, off by {predicted / measured - 1:+.1%}"
    )
