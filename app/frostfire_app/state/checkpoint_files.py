"""Which files make up a checkpoint, on the Hub or in a folder."""

import json
import re
from collections.abc import Callable, Collection

from frostfire_engine.errors import UserError

CONFIG = "config.json"
WEIGHTS = "model.safetensors"
SHARD_INDEX = "model.safetensors.index.json"
SHARD_NAME = re.compile(r"\w[\w.-]*\.safetensors")  # never a path, on any system
VOCABULARIES = (
    "sentencepiece.bpe.model",
    "spiece.model",
    "tekken.json",
    "tokenizer.json",
    "tokenizer.model",
    "vocab.json",
    "vocab.txt",
)
# Data only: a checkpoint's code is never fetched.
COMPANIONS = (
    "added_tokens.json",
    "chat_template.jinja",
    "chat_template.json",
    "generation_config.json",
    "merges.txt",
    "special_tokens_map.json",
    "tokenizer_config.json",
    *VOCABULARIES,
)


def gguf_error(model: str) -> UserError:
    return UserError(f"{model} is in GGUF format, which Frostfire does not read yet: use the safetensors original.")


def needed_files(model: str, present: Collection[str], read: Callable[[str], bytes]) -> list[str]:
    """Those of the `present` names that loading takes. Raises UserError if the model is not whole."""
    if WEIGHTS in present:
        weights = [WEIGHTS]
    elif SHARD_INDEX in present:
        weights = [SHARD_INDEX, *_shards(model, read(SHARD_INDEX))]
    elif any(name.endswith(".gguf") for name in present):
        raise gguf_error(model)
    elif any(re.fullmatch(r"model.*-of-\d+\.safetensors", name) for name in present):
        weights = [SHARD_INDEX]
    else:
        raise UserError(f"{model} has no {WEIGHTS}: choose a model with safetensors weights.")
    for name in (CONFIG, *weights):
        if name not in present:
            raise UserError(f"{model} lacks {name}: get a complete copy of the model.")
    return [CONFIG, *(name for name in COMPANIONS if name in present), *weights]


def _shards(model: str, index: bytes) -> list[str]:
    try:
        names = sorted(set(json.loads(index)["weight_map"].values()))
        if names and all(SHARD_NAME.fullmatch(name) for name in names):
            return names
    except (ValueError, KeyError, TypeError, AttributeError):
        pass
    raise UserError(f"{SHARD_INDEX} of {model} is damaged: get a complete copy of the model.")
