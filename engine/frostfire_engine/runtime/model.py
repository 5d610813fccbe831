"""A store on an executor: token ids in, logits out, with the KV cache kept track of."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from frostfire_engine.kernels.device import Pass
from frostfire_engine.runtime.executor import Executor
from frostfire_engine.store.store import Store
from frostfire_engine.store.tables import Table


class Model:
    def __init__(self, store: Store, executor: Executor, context: int) -> None:
        self.store, self.executor, self.context = store, executor, context
        self.tokens: list[int] = []  # those in the KV cache; shorten it to go back
        self.architecture = model = store.architecture
        self._embedding = Table(store, "embedding", model.vocabulary, model.hidden)
        self._frequencies = np.array(model.rope_frequencies)
        if 2 * len(self._frequencies) != model.head_size:
            raise store.damaged()
        self._positions = store.array("positions") if model.learned_positions else None
        if self._positions is not None and self._positions.shape != (model.max_context, model.hidden):
            raise store.damaged()

    def decode(self, tokens: Sequence[int]) -> np.ndarray:
        """Append up to the executor's `decode_tokens`, and return the logits that follow each."""
        self._advance(tokens, False, lambda _: None)
        return self._logits(0, len(tokens))

    def read(self, tokens: Sequence[int], progress: Callable[[int], None] = lambda _: None) -> np.ndarray:
        """Append a prompt, and return the logits that follow it. `progress` hears of tokens done and may raise.

        Even one token takes the prompt path, so that a reply is the same however much of its prompt was cached.
        """
        for start in range(0, len(tokens), self.executor.capacity):
            chunk = tokens[start : start + self.executor.capacity]
            share = len(chunk) / self.architecture.layers
            self._advance(chunk, True, lambda layer: progress(round(start + (layer + 1) * share)))  # noqa: B023
        return self._logits(len(chunk) - 1, 1)[0]

    def score(self, tokens: Sequence[int], as_prompt: bool) -> Iterator[np.ndarray]:
        """The logits after every token of a text read from the start, a few rows at a time."""
        self.tokens.clear()
        few = self.executor.decode_tokens
        size = self.executor.capacity if as_prompt else few
        for start in range(0, len(tokens), size):
            chunk = tokens[start : start + size]
            self._advance(chunk, as_prompt, lambda _: None)
            for row in range(0, len(chunk), few):
                yield self._logits(row, min(few, len(chunk) - row))

    def close(self) -> None:
        self.executor.close()

    def _advance(self, tokens: Sequence[int], prompt: bool, after_layer: Callable[[int], None]) -> None:
        model, position = self.architecture, len(self.tokens)
        if position + len(tokens) > self.context:
            raise ValueError(f"{position + len(tokens)} tokens do not fit a context of {self.context}")
        embeddings = self._embedding[np.array(tokens)] * model.embedding_scale
        if self._positions is not None:
            embeddings += self._positions[position : position + len(tokens)]
        turns = np.outer(np.arange(position, position + len(tokens)), self._frequencies)
        angles = (np.hstack([np.cos(turns), np.sin(turns)]) * model.rope_scale).astype(np.float32)
        self.executor.run(embeddings, angles, Pass(len(tokens), position, prompt), after_layer)
        self.tokens += tokens

    def _logits(self, first_row: int, tokens: int) -> np.ndarray:
        logits = self.executor.logits(first_row, tokens)
        if not np.isfinite(logits).all():
            raise self.store.damaged()
        return logits
