"""Prepares a random-weight model that is larger than the memory its processes may allocate. Linux only."""

import argparse
import json
import os
import resource
import shutil
import tempfile
from pathlib import Path

import torch
import transformers
from command import frostfire

from frostfire_engine.checkpoints.folder import chat_files, source_bytes
from frostfire_engine.checkpoints.writer import SafetensorsWriter

SMALL_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"  # lends its tokenizer
SHAPE = {"vocab_size": 49152, "hidden_size": 1024, "intermediate_size": 4096, "num_attention_heads": 8}


def write_model(folder: Path, layers: int) -> None:
    config = transformers.AutoConfig.for_model("llama", num_hidden_layers=layers, **SHAPE)
    config.save_pretrained(folder)
    with torch.device("meta"):
        skeleton = transformers.AutoModelForCausalLM.from_config(config)
    layout = {name: (torch.float32, tuple(empty.shape)) for name, empty in skeleton.state_dict().items()}
    writer = SafetensorsWriter(folder / "model.safetensors", layout)
    for name, (_, shape) in layout.items():
        writer.append(name, torch.randn(shape) / shape[1] ** 0.5 if shape[1:] else torch.ones(shape))
    writer.close()
    for path in chat_files(Path(frostfire("pull", SMALL_MODEL)["path"])):
        shutil.copyfile(path, folder / path.name)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--layers", type=int, default=96)
    parser.add_argument("--limit-gb", type=float, default=1.5)
    given = parser.parse_args()
    torch.manual_seed(0)
    with tempfile.TemporaryDirectory() as scratch:
        write_model(model := Path(scratch, "model"), given.layers)
        os.environ["FROSTFIRE_HOME"] = str(Path(scratch, "home"))
        limit = int(given.limit_gb * 1e9)
        resource.setrlimit(resource.RLIMIT_DATA, (limit, limit))  # which the worker and its child inherit
        reply = frostfire("run", model, "--mode=exact", "--context=64", "--prompt=Hi", "--max-tokens=4")
        store = sum(path.stat().st_size for path in Path(scratch, "home").rglob("weights.bin"))
        sizes = {"limit_bytes": limit, "checkpoint_bytes": source_bytes(model), "store_bytes": store}
        print(json.dumps(sizes | {name: reply[name] for name in ("kl", "completion_tokens")}))
