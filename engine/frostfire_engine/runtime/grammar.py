"""Holding an answer to a JSON schema, or to one call of a tool, through llguidance."""

import json
from functools import lru_cache

import numpy as np
from llguidance import LLMatcher, LLTokenizer

from frostfire_engine.errors import RequestError, first_line
from frostfire_engine.protocol import Generate, Tool
from frostfire_engine.runtime.chat_format import ChatFormat

WHITESPACE = r"[ \n]{1,8}"  # enough to indent, and too little to fill a reply with


class Grammar:
    def __init__(self, chat: ChatFormat, vocabulary: int, request: Generate) -> None:
        if not chat.conventions.end_ids:
            raise RequestError("This model has no end token, so it cannot keep to a schema: choose another model.")
        tools = [tool for tool in request.tools if tool.name in request.must_call]
        grammar = _one_call(tools) if tools else f"start: %json {_with_options(request.schema or '{}')}"
        self._vocabulary, self._matcher = vocabulary, LLMatcher(_tokenizer(chat, vocabulary), grammar, log_level=0)
        self._check()

    def limit(self, logits: np.ndarray) -> np.ndarray:
        allowed = np.frombuffer(self._matcher.compute_logit_bias(), np.uint8)[: self._vocabulary]
        self._check()
        return np.where(allowed, logits, -np.inf)

    def follow(self, token: int) -> None:
        self._matcher.consume_token(token)

    def _check(self) -> None:
        if self._matcher.is_error():
            raise RequestError(
                f"The JSON schema cannot be used ({first_line(ValueError(self._matcher.get_error()))}): simplify it."
            )


def _with_options(schema: str, **defaults: str) -> str:
    return json.dumps(defaults | json.loads(schema) | {"x-guidance": {"whitespace_pattern": WHITESPACE}})


def _one_call(tools: list[Tool]) -> str:
    """Each schema stays a document of its own, so that its references hold."""
    openings = (json.dumps(f'{{"name": {json.dumps(tool.name)}, "arguments": ') for tool in tools)
    choices = " | ".join(f'{opening} tool_{number} "}}"' for number, opening in enumerate(openings))
    schemas = (f"tool_{number}: %json {_with_options(it.parameters, type='object')}" for number, it in enumerate(tools))
    return "\n".join([f"start: {choices}", *schemas])


@lru_cache(1)
def _tokenizer(chat: ChatFormat, vocabulary: int) -> LLTokenizer:
    size = max(vocabulary, chat.tokenizer.get_vocab_size())
    try:
        return LLTokenizer(chat.tokenizer.to_str(), size, list(chat.conventions.end_ids))
    except ValueError as error:
        raise RequestError("This model's tokenizer cannot be held to a schema: choose another model.") from error
