"""Markdown as a list of blocks, parsed as it streams so that a long reply costs no more per token than a short one."""

import html
import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Any

from markdown_it import MarkdownIt
from markdown_it.token import Token

from frostfire_app.ui.chat.tex_rules import find_formulas

PROSE_BLOCK_CHARACTERS = 2500  # paragraphs share a block, so that one selection can span them, up to about this size


@dataclass(frozen=True)
class Prose:
    html: str


@dataclass(frozen=True)
class Code:
    language: str
    text: str


Block = Prose | Code


def is_web_address(address: str) -> bool:
    return address.lower().startswith(("http://", "https://"))


class _Parser(MarkdownIt):
    def validateLink(self, url: str) -> bool:
        return is_web_address(url) or url.startswith("#")


def _link_open(renderer: Any, tokens: Sequence[Token], index: int, *rest: Any) -> str:
    """A link within the page, as in a model card's list of contents, is just its words."""
    if str(tokens[index].attrs["href"]).startswith("#"):
        tokens[index].hidden = next(it for it in tokens[index:] if it.type == "link_close").hidden = True
    return str(renderer.renderToken(tokens, index, *rest))


def _image_as_link(_renderer: Any, tokens: Sequence[Token], index: int, *_: Any) -> str:
    image = tokens[index]
    return f'<a href="{html.escape(str(image.attrs["src"]))}">{html.escape(image.content or "image")}</a>'


def _table_open(*_: Any) -> str:
    return '<table cellspacing="0" cellpadding="7">'


# Autolinks would eat the brackets of `vector<std::string>`, and references would hide a list of sources.
_parser = _Parser("commonmark", {"html": False, "breaks": True})
_parser.enable(["table", "strikethrough"]).disable(["autolink", "reference"])
_parser.use(find_formulas)
_parser.add_render_rule("image", _image_as_link)
_parser.add_render_rule("link_open", _link_open)
_parser.add_render_rule("table_open", _table_open)


def _prose(tokens: Sequence[Token]) -> list[Block]:
    if not any(token.type in ("inline", "hr", "formula_block") for token in tokens):
        return []
    return [Prose(_parser.renderer.render(tokens, _parser.options, {}))]


def _blocks(tokens: Sequence[Token]) -> list[Block]:
    """Code is lifted out of lists and quotes too, which are closed before it and opened again after it."""
    blocks: list[Block] = []
    run: list[Token] = []
    enclosing: list[Token] = []
    for token in tokens:
        if token.type in ("fence", "code_block"):
            blocks += _prose(run + [Token("close", outer.tag, -1, block=True) for outer in reversed(enclosing)])
            blocks.append(Code("".join(token.info.split()[:1]), token.content.removesuffix("\n")))
            run = [Token("open", outer.tag, 1, block=True) for outer in enclosing if outer.tag == "blockquote"]
            enclosing = list(run)
            continue
        if token.nesting < 0:
            if not enclosing or enclosing[-1].tag != token.tag:
                continue  # closed before the code
            enclosing.pop()
        if token.type == "list_item_open" and (not enclosing or enclosing[-1].tag not in ("ol", "ul")):
            resumed = Token("open", "ol" if token.info else "ul", 1, block=True)
            resumed.attrs = {"start": token.info} if token.info else {}
            run.append(resumed)
            enclosing.append(resumed)
        if token.nesting > 0:
            enclosing.append(token)
        run.append(token)
    return blocks + _prose(run)


def _extend(blocks: list[Block], more: list[Block]) -> None:
    for block in more:
        last = blocks[-1] if blocks else None
        if isinstance(block, Prose) and isinstance(last, Prose) and len(last.html) < PROSE_BLOCK_CHARACTERS:
            blocks[-1] = Prose(last.html + block.html)
        else:
            blocks.append(block)


def _groups(text: str) -> list[list[Token]]:
    groups: list[list[Token]] = []
    for token in _parser.parse(text):
        if token.level == 0 and token.nesting >= 0:
            groups.append([])
        groups[-1].append(token)
    return groups


def _cut(group: list[Token], lines: list[str]) -> int | None:
    """The line at which a list, table or paragraph that is too long for one block goes on as a new one."""
    first, end = group[0].map or (0, 0)
    starts = [it.map[0] for it in group if it.map and (it.type, it.level) in (("list_item_open", 1), ("tr_open", 2))]
    if group[0].type == "paragraph_open":
        starts = [number for number in range(first, end) if lines[number][:1].isalpha()]
    before = list(accumulate((len(line) + 1 for line in lines[first:end]), initial=0))
    is_whole = (start for start in starts if start < len(lines) - 1)
    return next((start for start in is_whole if before[start - first] > PROSE_BLOCK_CHARACTERS), None)


class MarkdownStream:
    def __init__(self) -> None:
        self._settled_text = ""
        self._settled: list[Block] = []
        self._table_head: list[str] = []  # of a table that was cut where the settled text ends

    def blocks(self, text: str) -> list[Block]:
        """The blocks of the whole text. Only its end is parsed if it continues the text of the last call."""
        text = re.sub(r"\r\n?", "\n", text)
        if not text.startswith(self._settled_text):
            self._settled_text, self._settled, self._table_head = "", [], []
        while True:
            lines = self._table_head + text[len(self._settled_text) :].split("\n")
            groups = _groups("\n".join(lines))
            cuts = ((group[0], cut) for group in groups if (cut := _cut(group, lines)))
            if (found := next(cuts, None)) is None:
                break
            opening, cut = found
            self._settle(_groups("\n".join(lines[:cut])), lines[:cut])
            if opening.type == "table_open" and opening.map:
                self._table_head = lines[opening.map[0] :][:2]
        # The last group can still join the one before it: after a list, "2" is a paragraph until "2." arrives.
        if len(groups) > 2 and (span := groups[-2][0].map):
            self._settle(groups[:-2], lines[: span[0]])
        blocks = list(self._settled)
        for group in groups[-2:]:
            _extend(blocks, _blocks(group))
        return blocks

    def _settle(self, groups: list[list[Token]], lines: list[str]) -> None:
        for group in groups:
            _extend(self._settled, _blocks(group))
        self._settled_text += "".join(line + "\n" for line in lines[len(self._table_head) :])
        self._table_head = []
