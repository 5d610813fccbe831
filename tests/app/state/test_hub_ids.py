import pytest

from frostfire_app.state.hub_ids import HUB, parse_hub_id
from frostfire_engine.errors import UserError


@pytest.mark.parametrize(
    "text",
    [
        "acme/Tiny-1.5B",
        "  acme/Tiny-1.5B\n",
        f"{HUB}/acme/Tiny-1.5B",
        f" {HUB}/acme/Tiny-1.5B/ ",
        f"{HUB}/acme/Tiny-1.5B/tree/main",
        f"{HUB}/acme/Tiny-1.5B/blob/main/config.json",
        f"{HUB}/acme/Tiny-1.5B/resolve/main/model.safetensors?download=true",
        f"{HUB}/acme/Tiny-1.5B#usage",
        f"{HUB}/acme/Tiny-1.5B.git",
        "hf.co/acme/Tiny-1.5B",
    ],
)
def test_every_address_of_a_model_names_it(text):
    assert parse_hub_id(text) == "acme/Tiny-1.5B"


@pytest.mark.parametrize("text", ["gpt2", f"{HUB}/gpt2", f"{HUB}/gpt2/tree/main"])
def test_old_models_have_no_owner(text):
    assert parse_hub_id(text) == "gpt2"


@pytest.mark.parametrize(
    "text", ["", "a good model", "../up", "a/b/c", "a--b/c", r"C:\models\x", f"{HUB}/", f"{HUB}/datasets/acme/tiny"]
)
def test_text_that_names_no_repository_gets_a_plain_message(text):
    with pytest.raises(UserError, match="is neither a folder nor a model on the Hub"):
        parse_hub_id(text)
