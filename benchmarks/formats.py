"""A real model's answer from other forms of its checkpoint, and from its export in plain transformers."""

import argparse
import tempfile
from pathlib import Path
from typing import Any

import transformers
from command import frostfire

QUESTION, TOKENS = "What is the capital of France?", 12
FORMS: dict[str, dict] = {
    "sharded": {},
    "bitsandbytes-int8": {"quantization_config": transformers.BitsAndBytesConfig(load_in_8bit=True)},
    "bitsandbytes-nf4": {
        "quantization_config": transformers.BitsAndBytesConfig(
            load_in_4bit=True, bnb_4bit_quant_type="nf4", bnb_4bit_use_double_quant=True
        )
    },
}


def plain_answer(folder: Path) -> str:
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    network = transformers.AutoModelForCausalLM.from_pretrained(folder, device_map="cpu")
    prompt: Any = tokenizer.apply_chat_template(
        [{"role": "user", "content": QUESTION}], add_generation_prompt=True, return_tensors="pt"
    )
    ids = network.generate(**prompt, max_new_tokens=TOKENS, do_sample=False)
    return str(tokenizer.decode(ids[0, prompt["input_ids"].shape[1] :], skip_special_tokens=True))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="a Hub id or a folder")
    original = frostfire("pull", parser.parse_args().model)["path"]
    with tempfile.TemporaryDirectory() as scratch:
        for form, settings in FORMS.items():
            folder = Path(scratch, form)
            network = transformers.AutoModelForCausalLM.from_pretrained(original, device_map="cpu", **settings)
            network.save_pretrained(folder, max_shard_size="100MB")
            transformers.AutoTokenizer.from_pretrained(original).save_pretrained(folder)
            reply = frostfire("run", folder, f"--prompt={QUESTION}", f"--max-tokens={TOKENS}", "--temperature=0")
            print(f"{form}: {reply['text']!r} ({reply['engine']} engine, {reply['mode']})")
        frostfire("export", original, exported := Path(scratch, "exported"))
        print(f"exported: {plain_answer(exported)!r} (plain transformers)")
