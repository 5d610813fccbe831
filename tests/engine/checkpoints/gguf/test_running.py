from pathlib import Path

import numpy as np
import pytest
import torch
import transformers

from frostfire_engine import prepared, protocol
from frostfire_engine.calibrate.calibration import Calibrator
from frostfire_engine.store.store import Store
from tests.engine.checkpoints.gguf.cases import CASES
from tests.engine.checkpoints.gguf.files import Type, write
from tests.engine.tiny import END, ON_CPU, TEMPLATE, Client, byte_tokenizer, mean_kl, open_model

IDS = np.random.default_rng(0).integers(0, 256, 60).tolist()


def with_first_weights(checkpoint):
    files = protocol.ModelFiles("x", str(checkpoint), f"{checkpoint}-prepared")
    Path(files.prepared).mkdir()
    Calibrator(files, ON_CPU, lambda *_: None, lambda _: None).first_weights()
    return files


def logits_from(checkpoint):
    folder = prepared.first_folder(Path(with_first_weights(checkpoint).prepared, "exact"))
    with open_model(Store(folder)) as model:
        return np.vstack(list(model.score(IDS, as_prompt=False)))


@pytest.mark.parametrize("name", ["llama 3", "qwen3_5", "gpt_oss"])
def test_a_file_runs_as_close_to_transformers_as_its_checkpoint_does(tmp_path, name):
    network, metadata, stored = CASES[name].build()
    path = write(tmp_path / "x.gguf", CASES[name].architecture, metadata, stored)
    network.save_pretrained(tmp_path / "twin")
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=byte_tokenizer(), eos_token=END)
    tokenizer.chat_template = TEMPLATE
    tokenizer.save_pretrained(tmp_path / "twin")
    expected = network(torch.tensor([IDS])).logits[0]
    from_file, from_checkpoint = (mean_kl(expected, logits_from(it)) for it in (path, tmp_path / "twin"))
    assert from_file < min(1.5 * from_checkpoint, 0.02)


def test_the_worker_answers_from_a_file_of_any_name_with_its_template(tmp_path):
    _, metadata, stored = CASES["qwen3_5"].build()
    files = with_first_weights(write(tmp_path / "sha256-0a1b", "qwen35", metadata, stored, lambda _: Type.Q8_0))
    client = Client()
    assert client.ask(protocol.Load, files, ON_CPU).engine == "frostfire"
    assert client.reply("Hi").prompt_tokens == len("<user\nHi>\n<assistant\n") and client.said()
