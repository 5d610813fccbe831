"""The checkpoint as transformers runs it: a skeleton without weights, filled one layer at a time."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import torch
from accelerate import init_empty_weights
from transformers import AutoModel

from frostfire_engine.checkpoints.folder import damaged, fingerprint
from frostfire_engine.checkpoints.pretrained import explained, load_config
from frostfire_engine.checkpoints.tensors import Tensors
from frostfire_engine.families.architecture import Architecture
from frostfire_engine.families.step import FAMILIES

VOCABULARY_BLOCK = 4096
EMBEDDING = "embed_tokens.weight"

Weights = dict[str, torch.Tensor]  # by role; gate, up and down are all [experts, neurons, hidden]
LayerCall = Callable[[torch.Tensor], torch.Tensor]


class Source:
    def __init__(self, folder: Path, place: str = "cpu") -> None:
        config, self.mark = load_config(folder), fingerprint(folder)
        self.place, self.family = torch.device(place), FAMILIES[config.model_type]
        self._tensors = Tensors(folder)
        with explained(folder, "config"):
            fields = self.family.describe(config)
            layers, norm = len(fields["windows"]), self.family.parameters["attention_norm"]
            # Refuses a config of a million layers before building it.
            self._tensors.read(f"layers.{layers - 1}.{norm}", (fields["hidden"],))
            if f"layers.{layers}.{norm}" in self._tensors:
                raise damaged(folder, "holds more layers than config.json says")
            with init_empty_weights():
                whole = AutoModel.from_config(config, dtype=torch.float32, trust_remote_code=False).eval()
        self._skeleton = whole.get_submodule(self.family.body)
        self.positions: torch.Tensor | None = None
        if self.family.positions:
            name, first = self.family.positions
            self.positions = self._fill(self._skeleton.get_submodule(name), f"{name}.").weight[first:]
        else:
            rope = self._skeleton.rotary_emb.to(self.place)
            fields |= {"rope_frequencies": tuple(rope.inv_freq.tolist()), "rope_scale": float(rope.attention_scaling)}
        self.architecture = Architecture(family=config.model_type, **fields)
        self._head = (
            EMBEDDING if config.tie_word_embeddings and "lm_head.weight" not in self._tensors else "lm_head.weight"
        )
        self.final_norm = self._fill(self._skeleton.get_submodule(self.family.final_norm), f"{self.family.final_norm}.")

    def embedding_blocks(self) -> Iterator[tuple[slice, torch.Tensor]]:
        return self._vocabulary_blocks(EMBEDDING)

    def head_blocks(self) -> Iterator[tuple[slice, torch.Tensor]]:
        return self._vocabulary_blocks(self._head)

    def enter(self, ids: torch.Tensor) -> tuple[torch.Tensor, list[LayerCall]]:
        """The first layer's input for ids [texts, tokens], and each layer as a call with its mask and positions."""
        ids = ids.to(self.place)
        embedded = torch.zeros(*ids.shape, self.architecture.hidden, device=self.place)
        for rows, block in self.embedding_blocks():
            inside = (ids >= rows.start) & (ids < rows.stop)
            embedded[inside] = block[ids[inside] - rows.start]
        inputs, calls = [], []

        def record(layer: torch.nn.Module, hidden: torch.Tensor, **arguments: Any) -> torch.Tensor:
            inputs.append(hidden)
            calls.append(partial(layer, **arguments))
            return hidden

        for layer in self._skeleton.layers:
            layer.forward = partial(record, layer)
        self._skeleton(inputs_embeds=embedded, use_cache=False)
        for layer in self._skeleton.layers:
            del layer.forward
        return inputs[0], list(calls)

    @contextmanager
    def layer(self, number: int) -> Iterator[tuple[torch.nn.Module, Weights]]:
        module = self._fill(self._skeleton.layers[number], f"layers.{number}.")
        weights = self._by_role(dict(module.named_parameters()))
        try:
            yield module, weights
        finally:
            weights.clear()
            module.to("meta")

    def _fill(self, module: Any, prefix: str) -> Any:
        module.requires_grad_(False)
        shapes = {name: tuple(parameter.shape) for name, parameter in module.named_parameters()}
        values = {name: self._tensors.read(prefix + name, shape).to(self.place) for name, shape in shapes.items()}
        module.load_state_dict(values, assign=True)
        return module

    def _by_role(self, parameters: Weights) -> Weights:
        weights, model = {}, self.architecture
        for role, name in self.family.parameters.items():
            weights[role] = parameters[name]
            if (bias := name.removesuffix("weight") + "bias") in parameters:
                weights[f"{role}_bias"] = parameters[bias]
        if "gate_up" in weights:
            weights["gate"], weights["up"] = weights.pop("gate_up").chunk(2, 1)
        weights["down"] = weights["down"].mT
        shape = (model.experts, model.neurons, model.hidden)
        return weights | {role: weights[role].view(shape) for role in model.neuron_roles}

    def _vocabulary_blocks(self, name: str) -> Iterator[tuple[slice, torch.Tensor]]:
        model = self.architecture
        for start in range(0, model.vocabulary, VOCABULARY_BLOCK):
            rows = slice(start, min(start + VOCABULARY_BLOCK, model.vocabulary))
            yield rows, self._tensors.read(name, (model.vocabulary, model.hidden), rows).to(self.place)
