"""What can be told of a checkpoint folder without torch."""

import hashlib
import json
from pathlib import Path
from typing import Any

from frostfire_engine.errors import UserError, first_line

SAMPLES, SAMPLE_BYTES = 64, 1024
CHAT_FILES = ("tokenizer", "chat_template", "generation_config", "special_tokens", "added_tokens", "vocab", "merges")


def damaged(path: Path, cause: str = "is damaged") -> UserError:
    return UserError(f"{path} {cause}: download or copy the model again.")


def read_json(path: Path) -> dict[str, Any]:
    try:
        fields = json.loads(path.read_bytes())
    except FileNotFoundError as error:
        raise damaged(path, "is missing") from error
    except (ValueError, RecursionError) as error:
        raise damaged(path, f"is damaged ({first_line(error)})") from error
    if not isinstance(fields, dict):
        raise damaged(path)
    return fields


def read_config(folder: Path) -> dict[str, Any]:
    return read_json(folder / "config.json")


def weight_files(folder: Path) -> list[Path]:
    whole, index = folder / "model.safetensors", folder / "model.safetensors.index.json"
    if whole.exists() or not index.exists():
        paths = [whole]
    else:
        shards = read_json(index).get("weight_map")
        if not isinstance(shards, dict):
            raise damaged(index)
        paths = sorted({folder / Path(str(name)).name for name in shards.values()})
    for path in paths:
        if not path.is_file():
            raise damaged(path, "is missing")
    return paths


def small_files(folder: Path) -> list[Path]:
    """The configs, tokenizer and chat template."""
    return sorted(it for it in folder.iterdir() if it.suffix in (".json", ".jinja", ".txt", ".model") and it.is_file())


def chat_fingerprint(folder: Path) -> str:
    files = [path for path in small_files(folder) if path.name.startswith(CHAT_FILES)]
    return hashlib.sha256(b"\0".join(path.read_bytes() for path in files)).hexdigest()


def fingerprint(folder: Path) -> str:
    """Changes when the model is trained further or replaced, but not when it is copied. Reads only samples."""
    digest = hashlib.sha256(json.dumps(read_config(folder), sort_keys=True).encode())
    for path in weight_files(folder):
        size = path.stat().st_size
        digest.update(str(size).encode())
        with path.open("rb") as file:
            for sample in range(SAMPLES):
                file.seek(size * sample // SAMPLES)
                digest.update(file.read(SAMPLE_BYTES))
    return digest.hexdigest()
