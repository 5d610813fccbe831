"""A model's own multi-token head: one more layer, which guesses the next token from a token and the state before it.

It runs on the CPU with a KV cache of its own, and borrows the model's output matrix wherever that is.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from frostfire_engine.families.buffers import Buffers
from frostfire_engine.families.step import build_layer
from frostfire_engine.kernels import operations as ops
from frostfire_engine.kernels.cpu.device import CpuDevice
from frostfire_engine.kernels.cpu.lowering import Program
from frostfire_engine.kernels.device import Pass
from frostfire_engine.runtime.executor import Executor
from frostfire_engine.runtime.inputs import Inputs
from frostfire_engine.store.rows import is_vector, padded
from frostfire_engine.store.store import Store

GAINS = ("token_norm", "hidden_norm", "guess_norm", "final_norm")
KV_BITS = 8


class TokenHead:
    def __init__(self, store: Store, executor: Executor, context: int, threads: int | None) -> None:
        model, number = store.architecture, store.architecture.layers
        self._executor, self._context, self._epsilon = executor, context, model.epsilon
        self._at, self._inputs = Buffers(model, number), Inputs(store, context)
        self._gains = {name: store.array(f"{number}.{name}") for name in GAINS}
        self._pair, codes = ops.Buffer("pair", 2 * model.hidden), ops.Buffer("pair", padded(2 * model.hidden), "int8")
        try:
            layer = (
                ops.Encode(self._pair, codes, np.ones(self._pair.width, np.float32), None),
                ops.Project(codes, store.matrix(f"{number}.join"), self._at.hidden),
                *build_layer(store, number, context, KV_BITS),
            )
        except (KeyError, ValueError) as error:
            raise store.damaged() from error
        if not all(is_vector(gain, model.hidden) for gain in self._gains.values()):
            raise store.damaged()
        (self._cache,) = ops.memories(layer)
        filling = layer[: [type(it) for it in layer].index(ops.Attend)]
        unwanted = (self._at.query, self._at.output_gate)
        self._device = CpuDevice(executor.capacity, threads)
        self._whole = self._device.compile(layer)
        self._filling = self._device.compile([it for it in filling if getattr(it, "target", None) not in unwanted])
        self._states: dict[int, np.ndarray] = {}  # the model's last, after each of its latest positions

    def follow(self, tokens: Sequence[int], trip: Pass) -> None:
        """Fill the cache for the pass that the model has just made. An entry pairs a token with the state before it."""
        states = self._normed(self._executor.hidden(trip.tokens), "final_norm")
        before, skipped = np.vstack([self._state_at(trip.position - 1), states[:-1]]), int(trip.position == 0)
        if trip.tokens > skipped:
            self._run(self._filling, tokens[skipped:], before[skipped:], trip.position + skipped - 1, trip.prompt)
        latest = {trip.position + row: states[row].copy() for row in range(trip.tokens)[-ops.OPEN_TOKENS - 1 :]}
        self._states = {at: it for at, it in self._states.items() if at == trip.position - 1} | latest

    def guesses(self, text: Sequence[int]) -> Iterator[tuple[int, bool]]:
        """As `Guesser` describes. The model has read all of the text but its last token."""
        token, state = text[-1], self._state_at(len(text) - 2)
        final = self._gains["final_norm"]
        for position in range(len(text) - 2, self._context - 1):
            self._run(self._whole, [token], state[None], position, prompt=False)
            state = self._normed(self._device.read(self._at.hidden, 1), "guess_norm")[0]
            # The model's head applies the final norm itself. That leaves a factor, which does not move the largest.
            undone = np.divide(state, final, out=np.zeros_like(state), where=final != 0)
            yield (token := int(self._executor.logits_of(undone[None]).argmax())), True

    def save(self, length: int) -> list[np.ndarray]:
        return self._device.save_cache(self._cache, length)

    def restore(self, saved: list[np.ndarray]) -> None:
        self._device.restore_cache(self._cache, saved)
        self._states.clear()

    def close(self) -> None:
        self._device.close()

    def _state_at(self, position: int) -> np.ndarray:
        """Zeros after a long way back, which can cost a guess and no more."""
        return self._states.get(position, np.zeros(self._at.hidden.width, np.float32))

    def _normed(self, rows: np.ndarray, gain: str) -> np.ndarray:
        return rows / np.sqrt(np.square(rows).mean(-1, keepdims=True) + self._epsilon) * self._gains[gain]

    def _run(self, program: Program, tokens: Sequence[int], states: np.ndarray, position: int, prompt: bool) -> None:
        embeddings = self._normed(self._inputs.embeddings(tokens, position), "token_norm")
        self._device.write(self._pair, np.hstack([embeddings, self._normed(states, "hidden_norm")]))
        self._device.write(self._at.lookups, self._inputs.lookups(tokens, position))
        self._device.run(program, Pass(len(tokens), position, prompt))
