"""The text that ships for calibration: one set to fit to, and another to check the result on."""

from importlib.resources import files

import numpy as np

from frostfire_engine.runtime.chat_format import ChatFormat

FIT_TOKENS, CHECK_TOKENS = 192, 512  # of each text


def shipped(purpose: str) -> list[str]:
    paths = (files("frostfire_resources") / "calibration" / purpose).iterdir()
    return [path.read_text("utf-8") for path in sorted(paths, key=lambda path: path.name)]


def fit_ids(chat: ChatFormat, limit: int) -> np.ndarray:
    """Every third text is put in the model's chat format, so that its markers are seen too."""
    texts = shipped("fit")
    rows = [chat.ask(text) if number % 3 == 0 else chat.encode(text) for number, text in enumerate(texts)]
    return _stack(rows, min(FIT_TOKENS, limit))


def check_ids(chat: ChatFormat, limit: int) -> np.ndarray:
    return _stack([chat.encode(text) for text in shipped("check")], min(CHECK_TOKENS, limit))


def _stack(rows: list[list[int]], limit: int) -> np.ndarray:
    length = min(limit, *map(len, rows))
    return np.array([row[:length] for row in rows], np.int64)
