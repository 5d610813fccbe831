"""Picking the next token."""

import math
from collections import Counter
from collections.abc import Sequence

import numpy as np

from frostfire_engine.errors import RequestError
from frostfire_engine.protocol import Sampling

PENALTY_WINDOW = 256  # tokens
NEGLIGIBLE = 30.0  # in log probability, below the likeliest token


class Sampler:
    """Draws one random number a token, so a seed gives the same text however the logits were batched."""

    def __init__(self, settings: Sampling, prompt: Sequence[int]) -> None:
        _check(settings)
        self._settings, self._history, self._written = settings, list(prompt), Counter[int]()
        self._random = np.random.default_rng(None if settings.seed is None else settings.seed % 2**64)

    def pick(self, logits: np.ndarray) -> int:
        tokens, chances = self.candidates(logits)
        totals = chances.cumsum()
        token = int(tokens[min(totals.searchsorted(self._random.random() * totals[-1], "right"), len(tokens) - 1)])
        self._history.append(token)
        self._written[token] += 1
        return token

    def candidates(self, logits: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The tokens that may be picked, likeliest first, with their relative chances."""
        settings = self._settings
        if (penalty := settings.repetition_penalty) != 1:
            seen, logits = self._history[-PENALTY_WINDOW:], logits.astype(np.float64)
            logits[seen] *= np.where(logits[seen] > 0, 1 / penalty, penalty)
        if self._written and (settings.presence_penalty or settings.frequency_penalty):
            logits, counts = logits.copy(), np.array(list(self._written.values()))
            logits[list(self._written)] -= settings.presence_penalty + settings.frequency_penalty * counts
        if settings.temperature == 0:
            return logits.argmax(0, keepdims=True), np.ones(1)
        tokens = np.flatnonzero(logits >= np.float64(logits.max()) - NEGLIGIBLE * settings.temperature)
        if 0 < settings.top_k < len(tokens):
            tokens = tokens[np.argpartition(logits[tokens], -settings.top_k)[-settings.top_k :]]
        tokens = tokens[np.argsort(-logits[tokens], kind="stable")]
        chances = np.exp((logits[tokens].astype(np.float64) - logits[tokens[0]]) / settings.temperature)
        totals = chances.cumsum()
        count = min(totals.searchsorted(settings.top_p * totals[-1]) + 1, (chances >= settings.min_p).sum())
        return tokens[:count], chances[:count]


def _check(settings: Sampling) -> None:
    for name, value, low, high in (
        ("temperature", settings.temperature, 0, 100),
        ("top-p", settings.top_p, 0, 1),
        ("min-p", settings.min_p, 0, 1),
        ("top-k", settings.top_k, 0, math.inf),
        ("repetition penalty", settings.repetition_penalty, 0.01, 100),
        ("presence penalty", settings.presence_penalty, -2, 2),
        ("frequency penalty", settings.frequency_penalty, -2, 2),
        ("token limit", 1 if settings.max_tokens is None else settings.max_tokens, 1, math.inf),
    ):
        if not low <= value <= high:
            allowed = f"{low} or more" if high == math.inf else f"from {low} to {high}"
            raise RequestError(f"The {name} cannot be {value}: give a number {allowed}.")
