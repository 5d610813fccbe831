"""Models that other programs have left in the Hugging Face cache, which Frostfire only reads.

Its layout is `models--owner--name/snapshots/REVISION`. Asking the Hub's client would slow every start.
"""

import json
import os
from contextlib import suppress
from pathlib import Path

from frostfire_app.state.checkpoint_files import VOCABULARIES, needed_files
from frostfire_engine.errors import UserError

PREFIX = "models--"
TEMPLATE = "chat_template.jinja"


def snapshot(hub_id: str) -> Path | None:
    """The model's main revision, unless only some of its files were fetched."""
    wanted = (PREFIX + hub_id.replace("/", "--")).casefold()
    with suppress(OSError, ValueError, KeyError, TypeError, UserError):
        for repository in _root().iterdir():
            if repository.name.casefold() == wanted:
                return _whole_snapshot(repository)
    return None


def hub_id_of(folder: Path) -> str | None:
    """The id for which `snapshot` gives this folder."""
    repository = folder.parent.parent.name
    hub_id = repository.removeprefix(PREFIX).replace("--", "/", 1)
    return hub_id if repository.startswith(PREFIX) and snapshot(hub_id) == folder else None


def _whole_snapshot(repository: Path) -> Path | None:
    revision = (repository / "refs" / "main").read_text("ascii").strip()
    folder = (repository / "snapshots" / revision).resolve()
    present = {path.name for path in folder.iterdir() if path.exists()}
    needed = needed_files(repository.name, present, lambda name: (folder / name).read_bytes())
    has_tokenizer = "tokenizer_config.json" in needed and present.intersection(VOCABULARIES)
    listing = repository / "trees" / f"{revision}.json"  # all the revision's files; only newer clients keep it
    lacks_template = (
        TEMPLATE not in present and listing.exists() and TEMPLATE in json.loads(listing.read_bytes())["files"]
    )
    return folder if has_tokenizer and not lacks_template else None


def _root() -> Path:
    setting = os.environ.get
    home = setting("HF_HOME") or Path(setting("XDG_CACHE_HOME") or "~/.cache", "huggingface")
    root = setting("HF_HUB_CACHE") or setting("HUGGINGFACE_HUB_CACHE") or Path(home, "hub")
    return Path(os.path.expandvars(root)).expanduser()
