"""From turns to token ids: a model's tokenizer and chat template, without transformers' slow import."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from itertools import groupby
from pathlib import Path
from typing import Any, NoReturn

from jinja2 import Template, TemplateError
from jinja2.sandbox import ImmutableSandboxedEnvironment
from tokenizers import AddedToken, Tokenizer, normalizers

from frostfire_engine import records
from frostfire_engine.errors import RequestError, UserError, first_line
from frostfire_engine.prepared import REMEDY
from frostfire_engine.protocol import Tool, Turn
from frostfire_engine.runtime import tool_calls
from frostfire_engine.runtime.dialects import dialect_of
from frostfire_engine.runtime.text_stream import END_THINK, THINK

VERSION = 1
# A noncharacter. Put inside a special token's spelling, it keeps that from matching, and is then normalised away.
BREAK = "\ufdd0"
FALLBACK_TEMPLATE = "{% for it in messages %}{{ it.role | title }}: {{ it.content }}\n\n{% endfor %}Assistant:"
FALLBACK_STOPS = ("\n\nUser:", "\nUser:")
TRAINING_MARKS = re.compile(r"(\{%-?\s*)(end)?generation(\s*-?%\})")


@dataclass(frozen=True)
class Conventions:
    template: str | None
    special_tokens: dict[str, str]  # such as bos_token, for the template
    end_ids: tuple[int, ...]
    source: str = ""  # a fingerprint of the files that these were read from


@dataclass(frozen=True)
class Asking:
    """What shapes a prompt besides its turns."""

    tools: tuple[Tool, ...] = ()
    thinking: bool | None = None
    opening: str | None = None  # the answer's first words, with no thinking before them


PLAINLY = Asking()


class ChatFormat:
    def __init__(self, tokenizer: Tokenizer, conventions: Conventions) -> None:
        self.tokenizer, self.conventions = tokenizer, conventions
        by_id = {number: token for number, token in tokenizer.get_added_tokens_decoder().items() if token.special}
        specials = list(by_id.values())
        self.dialect = dialect_of(conventions.template or "")
        shown = (*self.dialect.marks, tool_calls.CALL, tool_calls.END_CALL)
        self._hidden = {number for number, token in by_id.items() if token.content not in shown}
        tokenizer.add_special_tokens([_unnormalised(token) for token in specials if token.normalized])
        own = [tokenizer.normalizer] if tokenizer.normalizer else []
        tokenizer.normalizer = normalizers.Sequence([normalizers.Replace(BREAK, ""), *own])
        tokenizer.no_truncation()
        tokenizer.no_padding()
        self._specials = [token.content for token in specials]

    @classmethod
    def load(cls, folder: Path) -> "ChatFormat":
        conventions = records.load(folder / "chat.json", Conventions, VERSION, REMEDY)
        try:
            return cls(Tokenizer.from_buffer((folder / "tokenizer.json").read_bytes()), conventions)
        except (FileNotFoundError, ValueError) as error:
            raise UserError(f"{folder / 'tokenizer.json'} is damaged or missing: {REMEDY}.") from error

    def save(self, folder: Path) -> None:
        (folder / "tokenizer.json").write_text(self.tokenizer.to_str(), "utf-8")
        records.save(folder / "chat.json", self.conventions, VERSION)

    @property
    def stops(self) -> tuple[str, ...]:
        return () if self.conventions.template else FALLBACK_STOPS

    @property
    def can_think(self) -> bool:
        return any(switch in (self.conventions.template or "") for switch in ("enable_thinking", "reasoning_effort"))

    def encode(self, text: str) -> list[int]:
        """A document of its own, with whatever the tokenizer puts before one."""
        return self.tokenizer.encode(self._inert(text)).ids

    def decode(self, ids: Sequence[int]) -> str:
        """Without special tokens, but for those that mark thinking and tool calls."""
        return self.tokenizer.decode([token for token in ids if token not in self._hidden], skip_special_tokens=False)

    def ask(self, text: str) -> list[int]:
        return self.prompt([Turn("user", text)])[0]

    def prompt(self, turns: Sequence[Turn], asking: Asking = PLAINLY) -> tuple[list[int], str]:
        """The ids that lead up to the reply, and their text."""
        template, tools = self.conventions.template or "", asking.tools
        if not (self.dialect.knows_tools or tool_calls.CALL in template):
            turns, tools = tool_calls.in_plain_turns(turns, tools), ()
        try:
            try:
                text = self._render(turns, tools, asking.thinking)
            except TemplateError:  # many templates refuse a system turn, or two turns from one side
                text = self._render(_alternating(tool_calls.in_plain_turns(turns, tools)), (), asking.thinking)
        except Exception as error:  # a template can fail in any way that Python can
            raise RequestError(
                f"The model's chat template refused this chat ({first_line(error)}): start a new chat, or choose "
                "another model."
            ) from error
        if asking.opening is not None:
            text += f"\n{END_THINK}\n\n" if text.rstrip().endswith(THINK) else self.dialect.answer_opening
            text += self._inert(asking.opening)
        return self.tokenizer.encode(text, add_special_tokens=not template).ids, text

    def _inert(self, text: str) -> str:
        """Text that only spells a special token stays text."""
        text = text.encode("utf-8", "replace").decode()
        for special in self._specials:
            text = text.replace(special, special[0] + BREAK + special[1:])
        return text

    def _all_inert(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {self._inert(key): self._all_inert(item) for key, item in value.items()}
        if isinstance(value, list):
            return list(map(self._all_inert, value))
        return self._inert(value) if isinstance(value, str) else value

    def _render(self, turns: Sequence[Turn], tools: Sequence[Tool], thinking: bool | None) -> str:
        functions = [{"type": "function", "function": tool_calls.described(tool)} for tool in tools]
        given = self._all_inert({"messages": list(map(_message, turns)), "tools": functions or None})
        if thinking is not None:
            given |= {"enable_thinking": thinking} | ({} if thinking else {"reasoning_effort": "low"})
        return self._template.render(
            self.conventions.special_tokens, **given, add_generation_prompt=True, documents=None
        )

    @cached_property
    def _template(self) -> Template:
        sandbox = ImmutableSandboxedEnvironment(
            trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
        )
        sandbox.filters["tojson"] = _to_json
        sandbox.globals |= {"raise_exception": _refuse, "strftime_now": lambda form: datetime.now().strftime(form)}
        source = self.conventions.template or FALLBACK_TEMPLATE
        return sandbox.from_string(TRAINING_MARKS.sub(r"\1\2with\3", source))


def _unnormalised(it: AddedToken) -> AddedToken:
    return AddedToken(it.content, single_word=it.single_word, lstrip=it.lstrip, rstrip=it.rstrip, normalized=False)


def _message(turn: Turn) -> dict[str, Any]:
    calls = [
        {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": json.loads(call.arguments)}}
        for call in turn.calls
    ]
    extras = {"tool_calls": calls, "tool_call_id": turn.answers}
    return {"role": turn.role, "content": turn.content} | {name: it for name, it in extras.items() if it}


def _alternating(turns: Sequence[Turn]) -> list[Turn]:
    sides = groupby(turns, lambda turn: turn.role == "assistant")
    return [Turn("assistant" if ours else "user", "\n\n".join(it.content for it in run)) for ours, run in sides]


def _to_json(value: object, ensure_ascii: bool = False, **options: Any) -> str:
    return json.dumps(value, ensure_ascii=ensure_ascii, **options)


def _refuse(message: str) -> NoReturn:
    raise TemplateError(message)
