"""Named tensors from safetensors files, one at a time."""

from collections.abc import Mapping
from pathlib import Path

import torch
from safetensors import SafetensorError, safe_open

from frostfire_engine.checkpoints.folder import damaged, weight_files
from frostfire_engine.errors import UserError

FLOAT_TYPES = ("F16", "BF16", "F32", "F64")


class Tensors:
    """Opens a file for each read, so that its pages do not pile up in this process."""

    def __init__(self, folder: Path, renames: Mapping[str, str]) -> None:
        self._folder = folder
        self._places: dict[str, tuple[Path, str]] = {}
        for path in weight_files(folder):
            try:
                with safe_open(path, "pt") as file:
                    stored_names = file.keys()
            except SafetensorError as error:
                raise damaged(path) from error
            for stored in stored_names:
                name = stored
                for old, new in renames.items():
                    name = name.replace(old, new)
                self._places[name.removeprefix("model.")] = path, stored

    def __contains__(self, name: str) -> bool:
        return name in self._places

    def read(self, name: str, shape: tuple[int, ...], rows: slice = slice(None)) -> torch.Tensor:
        """As float32. Names are transformers' own, without the leading `model.`."""
        if name not in self._places:
            raise damaged(self._folder, f"lacks the tensor {name}")
        path, stored = self._places[name]
        with safe_open(path, "pt") as file:
            whole = file.get_slice(stored)
            if whole.get_dtype() not in FLOAT_TYPES:
                raise UserError(f"{path} holds weights of type {whole.get_dtype()}: use the model's 16-bit original.")
            if tuple(whole.get_shape()) != tuple(shape):
                raise damaged(path, f"holds a {name} that does not fit config.json")
            tensor = whole[rows].to(torch.float32, copy=True)
        if not tensor.sum().isfinite():
            raise damaged(path, f"holds values in {name} that are not numbers")
        return tensor
