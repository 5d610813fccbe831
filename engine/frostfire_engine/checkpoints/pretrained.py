"""Configs and tokenizers through transformers, which is never allowed to run a checkpoint's code."""

import json
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import transformers
from tokenizers import Tokenizer

from frostfire_engine.checkpoints.configs import end_ids
from frostfire_engine.checkpoints.folder import chat_fingerprint, is_one_file, read_config, read_json, small_files
from frostfire_engine.errors import UserError, first_line
from frostfire_engine.runtime.chat_format import ChatFormat, Conventions

DATA_ONLY: dict[str, Any] = {"trust_remote_code": False, "local_files_only": True}
COUNTS = ("vocab_size", "hidden_size", "num_hidden_layers", "num_key_value_heads", "max_position_embeddings")


@contextmanager
def explained(folder: Path, part: str) -> Iterator[None]:
    """transformers meets a bad file with exceptions of every type."""
    try:
        yield
    except (UserError, MemoryError):
        raise
    except Exception as error:
        cause = first_line(error)
        if cause.endswith(":") and error.__cause__:  # a heading over the real complaint
            cause = first_line(error.__cause__)
        raise UserError(
            f"The {part} in {folder} cannot be used ({cause}): download it again or choose another model."
        ) from error


@contextmanager
def _plain_copy(folder: Path) -> Iterator[Path]:
    """The folder's small files without the byte order marks that Windows editors add and transformers rejects."""
    with tempfile.TemporaryDirectory() as copy:
        for path in small_files(folder):
            Path(copy, path.name).write_bytes(path.read_bytes().removeprefix(b"\xef\xbb\xbf"))
        yield Path(copy)


def load_config(folder: Path) -> Any:
    fields = read_config(folder)
    kind = fields.get("model_type")
    if not isinstance(kind, str) or kind not in transformers.CONFIG_MAPPING:
        raise UserError(
            f"The model type {json.dumps(kind):.60} in {folder} is unknown, and Frostfire never runs a model's own "
            "code: choose another model."
        )
    with explained(folder, "config"):
        config = transformers.CONFIG_MAPPING[kind].from_dict(fields)
        for name in COUNTS:
            if isinstance(count := fields.get(name), int) and count < 1:
                raise ValueError(f"{name} is {count}")
    return config


def read_generation_fields(folder: Path) -> dict[str, Any]:
    path = folder / "generation_config.json"
    return read_json(path) if path.is_file() else {}


def load_chat_format(folder: Path) -> ChatFormat:
    if is_one_file(folder):
        from frostfire_engine.checkpoints.gguf.chat import chat_format

        chat = chat_format(folder)
        chat.conventions = replace(chat.conventions, source=chat_fingerprint(folder))
        return chat
    with explained(folder, "tokenizer"), _plain_copy(folder) as copy:
        loaded = transformers.AutoTokenizer.from_pretrained(copy, **DATA_ONLY)
        tokenizer = Tokenizer.from_str(loaded.backend_tokenizer.to_str())
        if tokenizer.get_vocab_size() <= 2 * len(loaded.all_special_ids):  # made up by transformers
            raise ValueError("tokenizer.json is missing")
        template = loaded.get_chat_template() if loaded.chat_template else None
    named = {name: token for name, token in loaded.special_tokens_map.items() if isinstance(token, str)}
    claims = (read_config(folder), read_generation_fields(folder), {"eos_token_id": loaded.eos_token_id})
    ends = tuple(sorted({end for fields in claims for end in end_ids(fields)}))
    return ChatFormat(tokenizer, Conventions(template, named, ends, chat_fingerprint(folder)))
