"""Which Hub repository a piece of text names."""

import os
import re

from frostfire_engine.errors import UserError

HUB = "https://huggingface.co"
HUB_HOSTS = ("huggingface.co", "www.huggingface.co", "hf.co")
SITE_PAGES = {"blog", "collections", "datasets", "docs", "models", "papers", "settings", "spaces"}
REPOSITORY_PAGES = {"blob", "commit", "commits", "discussions", "raw", "resolve", "tree"}
ID_PART = re.compile(r"(?!.*(--|\.\.))\w([\w.-]{0,94}\w)?(?<!\.git)", re.ASCII)


def endpoint() -> str:
    return (os.environ.get("HF_ENDPOINT") or HUB).rstrip("/")


def parse_hub_id(text: str) -> str:
    """`owner/name`, from itself or from the address of any of its pages or files."""
    path = text.strip()
    site = "|".join(re.escape(host) for host in (endpoint().split("://")[-1], *HUB_HOSTS))
    if address := re.match(rf"(?:https?://)?(?:{site})/([^?#]*)", path, re.IGNORECASE):
        parts = address[1].strip("/").split("/")
        has_no_owner = len(parts) > 2 and parts[1] in REPOSITORY_PAGES and parts[2] not in REPOSITORY_PAGES
        path = "" if parts[0] in SITE_PAGES else "/".join(parts[: 1 if has_no_owner else 2]).removesuffix(".git")
    if path.count("/") > 1 or not all(ID_PART.fullmatch(part) for part in path.split("/")):
        raise UserError(
            f"{text.strip()!r} is neither a folder nor a model on the Hub: "
            "give an id like HuggingFaceTB/SmolLM2-1.7B-Instruct, or the address of the model's page."
        )
    return path
