from contextlib import closing
from itertools import islice
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file

from frostfire_engine.calibrate import prepare
from frostfire_engine.families.step import build_step
from frostfire_engine.plan.needs import room_for
from frostfire_engine.plan.placement import Placement
from frostfire_engine.protocol import Load, Options
from frostfire_engine.runtime.model import Model
from frostfire_engine.runtime.split.executor import open_split
from frostfire_engine.runtime.token_head import TokenHead
from frostfire_engine.store.store import Store
from tests.engine.families.variants import VARIANTS
from tests.engine.runtime.split.conftest import backend, fake  # noqa: F401
from tests.engine.tiny import Client, calibrate_here, write_checkpoint

IDS = np.random.default_rng(0).integers(256, size=40).tolist()
NORMS = ("pre_fc_norm_embedding", "pre_fc_norm_hidden", "norm")


@pytest.fixture(scope="module", params=["qwen3_5", "qwen3_5_moe"])
def prepared(request, tmp_path_factory):
    """The files, and the head's logits after a text and further guessed tokens, from transformers' own modules."""
    kind, fields = VARIANTS[request.param]
    files, network = write_checkpoint(tmp_path_factory.mktemp(kind), kind, **fields)
    donor, other = write_checkpoint(tmp_path_factory.mktemp(kind), kind, seed=1, **fields)
    join, gains = torch.randn(96, 192) / 14, {name: torch.rand(96) - 0.5 for name in NORMS}
    path, given = Path(files.checkpoint, "model.safetensors"), load_file(Path(donor.checkpoint, "model.safetensors"))
    head = {f"mtp.layers.0.{name.partition('layers.2.')[2]}": it for name, it in given.items() if "layers.2." in name}
    head |= {f"mtp.{name}.weight": gain for name, gain in gains.items()} | {"mtp.fc.weight": join}
    save_file({name: it.clone() for name, it in load_file(path).items()} | head, path, {"format": "pt"})
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(prepare, "TOKEN_HEAD_BITS", 8)
        calibrate_here(files)

    def normed(rows, name):
        return torch.nn.functional.rms_norm(rows, (96,), 1 + gains[name], 1e-6)

    @torch.no_grad()
    def oracle(text, guessed):
        states, ids = network.model(torch.tensor([text[:-1]])).last_hidden_state, torch.tensor([[*text[1:], *guessed]])
        while True:
            tokens = network.model.embed_tokens(ids[:, : states.shape[1]])
            joined = torch.cat([normed(tokens, NORMS[0]), normed(states, NORMS[1])], -1) @ join.T
            angles = other.model.rotary_emb(joined, torch.arange(states.shape[1]).view(1, 1, -1))
            last = normed(other.model.layers[2](joined, position_embeddings=angles), "norm")[:, -1:]
            if states.shape[1] == ids.shape[1]:
                return network.lm_head(last)[0, 0].numpy()
            states = torch.cat([states, last], 1)

    return files, oracle


@pytest.mark.parametrize("head_on_card", [False, True])
def test_the_head_guesses_as_transformers_modules_would(prepared, backend, head_on_card):  # noqa: F811
    files, oracle = prepared
    store = Store(Path(files.prepared) / "exact")
    step, seen = build_step(store, 64), []
    executor = open_split(
        step, Placement(1, (0, 0, 0), head_on_card, False, 0), room_for(step, 1 << 30), backend.open, 1
    )
    logits_of = executor.logits_of
    executor.logits_of = lambda rows: seen.append(logits_of(rows)[0]) or seen[-1]
    with closing(Model(store, executor, 64, TokenHead(store, executor, 64, 1))) as model:
        model.read(IDS[:30])
        for read in (30, 32, 34):
            text = IDS[: read + 1]
            first, _ = (guess for guess, _ in islice(model.token_head.guesses(text), 2))
            for found, expected in zip(seen[-2:], (oracle(text, []), oracle(text, [first])), strict=True):
                assert np.corrcoef(found, expected)[0, 1] > 0.99
            model.decode([*IDS[read : read + 2], 1])
            del model.tokens[-1:]


def test_a_loaded_model_drafts_with_its_head_and_writes_the_same_text(prepared):
    texts = []
    for drafting in (False, True):
        client = Client()
        client.ask(Load, prepared[0], Options(mode="exact", gpu="off", drafting=drafting))
        client.reply("Hello", max_tokens=30)
        texts.append(client.said())
        assert isinstance(client.worker._engine._drafter.small, TokenHead) == drafting
    assert texts[0] == texts[1] != ""
