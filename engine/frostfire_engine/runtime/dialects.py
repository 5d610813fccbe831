"""The ways in which models mark their thinking. A chat template shows which one its model uses."""

import json
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from frostfire_engine.runtime.text_stream import END_THINK, THINK, Piece, Splitter, Thinking, Watch
from frostfire_engine.runtime.tool_calls import CALL, END_CALL

CHANNEL, MESSAGE, END = "<|channel|>", "<|message|>", "<|end|>"


class Harmony:
    """gpt-oss writes messages, each under a header that names its channel and perhaps a function to call."""

    def __init__(self, prompt: str) -> None:
        self._header: str | None = None if prompt.endswith(MESSAGE) else ""
        self._body, self._closing = Watch([END]), ""
        self.is_reasoning = self._header is not None

    def add(self, text: str) -> Iterator[Piece]:
        while text:
            if self._header is None:
                yield self._body.add(text), self.is_reasoning
                if self._body.after is None:
                    return
                yield self._closing, False
                text, self._header, self._body, self._closing = self._body.after, "", Watch([END]), ""
                continue
            header, found, text = (self._header + text).partition(MESSAGE)
            self._header = None if found else header
            called = re.search(r"to=functions\.([\w.-]+)", header)
            self.is_reasoning = not found or ("analysis" in header and not called)
            if found and called:
                self._closing = "}" + END_CALL
                yield f'{CALL}{{"name": {json.dumps(called[1])}, "arguments": ', False

    def rest(self) -> Piece:
        return self._body.held + self._closing, self.is_reasoning


@dataclass(frozen=True)
class Dialect:
    marks: tuple[str, ...]  # special tokens that the splitter must see
    splitter: Callable[[str], Splitter]  # from the prompt's text
    answer_opening: str = ""  # after the template's own opening: what makes the answer start at once
    knows_tools: bool = False  # the splitter turns its calls into the usual form


TAGS = Dialect((THINK, END_THINK), Thinking)
GEMMA = Dialect(("<|channel>", "<channel|>"), lambda prompt: Thinking(prompt, "<|channel>thought", "<channel|>"))
HARMONY = Dialect((CHANNEL, MESSAGE, END), Harmony, f"{CHANNEL}final{MESSAGE}", knows_tools=True)


def dialect_of(template: str) -> Dialect:
    return next((it for it in (HARMONY, GEMMA) if it.marks[0] in template), TAGS)
