"""The statistics pass: forward through the source model a layer at a time, then back with gradients."""

import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch

from frostfire_engine.calibrate import drift
from frostfire_engine.calibrate.observer import Observer
from frostfire_engine.calibrate.source import Source
from frostfire_engine.calibrate.statistics import Statistics
from frostfire_engine.calibrate.tally import Tally
from frostfire_engine.errors import UserError
from frostfire_engine.progress import Report

BATCH_TOKENS = 600
LOGITS_AT_ONCE = 12_000_000
SHARED_INPUTS = (("query", "key", "value"), ("output",), ("gate", "up"), ("down",))
STAGE = "Watching the neurons fire"


@torch.no_grad()
def profile(source: Source, fit: np.ndarray, check: np.ndarray, scratch: Path, report: Report) -> Statistics:
    """`fit` and `check` are ids [texts, tokens]."""
    layers, random = source.architecture.layers, torch.Generator().manual_seed(0)
    fit_batches = _batches(fit)
    entered = [source.enter(ids) for ids in (*fit_batches, *_batches(check))]
    states, calls = [state for state, _ in entered], [layer_calls for _, layer_calls in entered]
    fitted, arrays = len(fit_batches), {"check.ids": check}
    with tempfile.TemporaryFile(dir=scratch) as spilled:  # the layers' inputs wait on disk for their gradients
        offsets = []
        for number in range(layers):
            offsets.append(spilled.tell())
            for state in states[:fitted]:
                spilled.write(state.cpu().numpy().tobytes())
            with source.layer(number):
                for batch, state in enumerate(states):
                    report(STAGE, number, 2 * layers)
                    states[batch] = calls[batch][number](state)
        if not all(state.isfinite().all() for state in states):
            raise UserError("The model's weights give results that are not numbers: download or copy the model again.")

        samples = []
        for _, logits in _logits(source, source.final_norm(torch.cat(states[fitted:])).flatten(0, 1), report):
            samples.append(drift.sample(logits, random))
        for name, parts in zip(("tokens", "log_probabilities", "weights"), zip(*samples, strict=True), strict=True):
            arrays[f"check.{name}"] = np.concatenate(parts)
        head = Tally(source.architecture.hidden, source.place)
        gradients = [_head_gradient(source, state, head, random, report) for state in states[:fitted]]
        arrays |= _summary({"head": head}, fit.size)

        for number in reversed(range(layers)):
            spilled.seek(offsets[number])
            with source.layer(number) as (module, weights):
                observer = Observer(source, module, weights)
                for batch, gradient in enumerate(gradients):
                    report(STAGE, 2 * layers - 1 - number, 2 * layers)
                    inputs = torch.frombuffer(bytearray(spilled.read(gradient.nbytes)), dtype=torch.float32)
                    gradients[batch] = observer.backward(
                        calls[batch][number], inputs.view_as(gradient).to(source.place), gradient
                    )
            for roles in SHARED_INPUTS:
                arrays |= _summary({f"{number}.{role}": observer.tallies[role] for role in roles}, fit.size)
            arrays |= {f"{number}.firing": _array(observer.firing), f"{number}.uses": _array(observer.uses)}
    return Statistics(arrays)


def _batches(ids: np.ndarray) -> tuple[torch.Tensor, ...]:
    return torch.from_numpy(ids).split(max(1, BATCH_TOKENS // ids.shape[1]))


def _array(tensor: torch.Tensor) -> np.ndarray:
    return tensor.float().cpu().numpy()


def _logits(source: Source, normed: torch.Tensor, report: Report) -> Iterator[tuple[torch.Tensor, torch.Tensor]]:
    """A few tokens' inputs to the head, with their logits."""
    model = source.architecture
    for inputs in normed.split(max(1, LOGITS_AT_ONCE // model.vocabulary)):
        report(STAGE, model.layers, 2 * model.layers)
        yield inputs, torch.cat([inputs @ block.T for _, block in source.head_blocks()], -1).mul_(model.logit_scale)


def _head_gradient(
    source: Source, state: torch.Tensor, tally: Tally, random: torch.Generator, report: Report
) -> torch.Tensor:
    """A random gradient at the last layer's output, whose covariance is the Fisher information of the predictions."""
    scale = source.architecture.logit_scale
    with torch.enable_grad():
        normed = source.final_norm(state.requires_grad_())
    parts = []
    for inputs, logits in _logits(source, normed.detach().flatten(0, 1), report):
        chances = logits.softmax(-1)
        signs = torch.randint(2, chances.shape, generator=random, dtype=torch.int8).to(source.place) * 2 - 1
        pushes = chances.sqrt().mul_(signs)
        pushes -= chances * pushes.sum(-1, keepdim=True)
        parts.append(torch.zeros_like(inputs))
        for rows, block in source.head_blocks():
            parts[-1] += pushes[:, rows] @ block * scale
            tally.add(block, inputs, chances[:, rows] * (1 - chances[:, rows]) * scale**2)
    return torch.autograd.grad(normed, state, torch.cat(parts).view_as(normed))[0]


def _summary(tallies: dict[str, Tally], tokens: int) -> dict[str, np.ndarray]:
    """For matrices that share their input."""
    centred = not any(name.endswith("down") for name in tallies)
    smoothing, arrays = Tally.smoothing(list(tallies.values()), centred), {}
    for name, tally in tallies.items():
        arrays[f"{name}.smoothing"] = _array(smoothing)
        arrays[f"{name}.sensitivity"] = np.array(tally.sensitivity(smoothing, centred, tokens))
        if centred:
            arrays[f"{name}.mean"] = _array(tally.mean)
    return arrays
