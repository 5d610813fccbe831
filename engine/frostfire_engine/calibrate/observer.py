"""Watches one layer as text goes through it and gradients come back."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial

import torch

from frostfire_engine.calibrate.source import LayerCall, Source, Weights
from frostfire_engine.calibrate.tally import Tally
from frostfire_engine.families.architecture import ATTENTION_ROLES, NEURON_ROLES
from frostfire_engine.kernels.reference.device import ACTIVATIONS


class Observer:
    def __init__(self, source: Source, module: torch.nn.Module, weights: Weights) -> None:
        self._source, self._module, self._weights = source, module, weights
        model, place = source.architecture, source.place
        self.tallies = {role: Tally(weights[role].shape[-1], place) for role in (*ATTENTION_ROLES, *NEURON_ROLES)}
        self.firing = torch.zeros(model.experts, model.neurons, device=place)
        self.uses = torch.zeros(model.experts, device=place)
        self._down_norms = weights["down"].norm(dim=-1)
        self._token_weights = torch.zeros(0)

    def backward(self, call: LayerCall, inputs: torch.Tensor, gradient: torch.Tensor) -> torch.Tensor:
        """From the gradient at the layer's output to that at its input."""
        weights = 1 / inputs.norm(dim=-1).clamp_min(1e-12)
        weights[:, 0] = 0  # a text's first token fires like no other
        self._token_weights = weights.flatten()
        with torch.enable_grad(), self._watching():
            inputs = inputs.detach().requires_grad_()
            return torch.autograd.grad(call(inputs), inputs, gradient)[0]

    @contextmanager
    def _watching(self) -> Iterator[None]:
        family = self._source.family
        neurons = self._module.get_submodule(family.neuron_module)
        with ExitStack() as undo:
            for role in ATTENTION_ROLES:
                linear = self._module.get_submodule(family.parameters[role].removesuffix(".weight"))
                undo.enter_context(linear.register_forward_hook(partial(self._on_linear, role)))
            neurons.forward = self._neurons
            undo.callback(delattr, neurons, "forward")
            yield

    def _on_linear(self, role: str, _: object, inputs: tuple[torch.Tensor], outputs: torch.Tensor) -> None:
        self._await_gradient(role, self._weights[role], inputs[0], outputs)

    def _await_gradient(self, role: str, rows: torch.Tensor, inputs: torch.Tensor, outputs: torch.Tensor) -> None:
        vectors = inputs.detach().flatten(0, -2)
        outputs.register_hook(lambda found: self.tallies[role].add(rows, vectors, found.flatten(0, -2).square()))

    def _neurons(
        self, hidden: torch.Tensor, choices: torch.Tensor | None = None, shares: torch.Tensor | None = None
    ) -> torch.Tensor:
        """Stands in for transformers' module, whose experts show nothing of their insides."""
        inputs = hidden.flatten(0, -2)
        if choices is None or shares is None:
            choices, shares = torch.zeros_like(inputs[:, :1]), torch.ones_like(inputs[:, :1])
        total = torch.zeros_like(inputs)
        for expert in range(len(self.uses)):
            tokens, slots = torch.where(choices == expert)
            total.index_add_(0, tokens, self._expert(expert, tokens, inputs[tokens], shares[tokens, slots, None]))
        return (total + self._weights.get("down_bias", 0)).view_as(hidden)

    def _expert(self, expert: int, tokens: torch.Tensor, inputs: torch.Tensor, shares: torch.Tensor) -> torch.Tensor:
        def project(role: str) -> torch.Tensor:
            rows = self._weights[role][expert]
            outputs = torch.nn.functional.linear(inputs, rows, self._weights.get(f"{role}_bias"))
            self._await_gradient(role, rows, inputs, outputs)
            return outputs

        firing = ACTIVATIONS[self._source.architecture.activation](project("gate")) * project("up") * shares
        seen, down = firing.detach(), self._weights["down"][expert]
        self.uses[expert] += len(tokens)
        self.firing[expert] += self._token_weights[tokens] @ seen.abs() * self._down_norms[expert]
        outputs = firing @ down
        outputs.register_hook(lambda found: self.tallies["down"].add(down, found, seen.square()))
        return outputs
