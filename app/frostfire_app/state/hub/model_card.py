"""A repository's README as plain Markdown. The Markdown view shows HTML as text, and cards are full of it."""

import re
from html.parser import HTMLParser

from markdown_it import MarkdownIt

FILE_NAME = "README.md"
MOST_BYTES = 60_000
FRONT_MATTER = re.compile(r"\A\s*--- *\n.*?\n--- *\n", re.DOTALL)
# Code comes first in the pattern, so that it is kept whatever it holds.
DECORATION = re.compile(
    r"(`[^`\n]+`)|\[!\[[^\]\n]{0,200}\]\([^)\n]{0,500}\)\]\([^)\n]{0,500}\)|!\[[^\]\n]{0,200}\]\([^)\n]{0,500}\)"
    r"|</?(?:a|b|big|br|center|div|em|font|i|img|p|small|span|strong|sub|sup|u)\b[^<>\n]{0,500}>",
    re.IGNORECASE,
)
BLOCK_TAGS = {"p", "div", "table", "ul", "ol", "details", "summary", "blockquote", "h1", "h2", "h3", "h4", "h5", "h6"}

_parser = MarkdownIt("commonmark").disable("inline")


def readable(content: bytes) -> str:
    text = FRONT_MATTER.sub("", re.sub(r"\r\n?", "\n", content.decode("utf-8-sig", "replace")))
    lines = text.split("\n")
    shown = [DECORATION.sub(lambda found: found[1] or "", line) for line in lines]
    for token in reversed(_parser.parse(text)):
        if token.map and token.type in ("fence", "code_block", "html_block"):
            block = slice(*token.map)
            shown[block] = [_Flattener(token.content).text()] if token.type == "html_block" else lines[block]
    return "\n".join(shown).strip()


class _Flattener(HTMLParser):
    """Keeps the words, and the shape of lists and tables."""

    def __init__(self, html: str) -> None:
        super().__init__()
        self._pieces: list[str] = []
        self._cells: list[str] | None = None
        self._rows: list[list[str]] = []
        self._hidden = False
        self.feed(html.replace("<![", "&lt;!["))  # the parser asserts on a malformed marked section
        self.close()
        self._end_table()

    def text(self) -> str:
        return "\n".join(line.strip() for line in "".join(self._pieces).split("\n")) + "\n"

    def handle_starttag(self, tag: str, _attributes: object) -> None:
        self._hidden = tag in ("style", "script")
        if tag == "tr":
            self._cells = []
            self._rows.append(self._cells)
        elif self._cells is not None:
            if tag in ("td", "th"):
                self._cells.append("")
        elif tag in ("li", "br"):
            self._pieces.append("\n- " if tag == "li" else "\n")
        elif tag in BLOCK_TAGS:
            self._pieces.append("\n\n" + "### " * tag.startswith("h"))

    def handle_endtag(self, tag: str) -> None:
        self._hidden = False
        if tag == "table":
            self._end_table()
        elif tag in BLOCK_TAGS and self._cells is None:
            self._pieces.append("\n\n")

    def handle_data(self, data: str) -> None:
        if self._cells and not self._hidden:
            self._cells[-1] += data
        elif self._cells is None and not self._hidden:
            self._pieces.append(re.sub(r"\s+", " ", data))

    def _end_table(self) -> None:
        rows = [[" ".join(cell.replace("|", "/").split()) for cell in row] for row in self._rows if row]
        if rows:
            width = max(map(len, rows))
            head = rows[0] + [""] * (width - len(rows[0]))
            lines = (f"| {' | '.join(row)} |" for row in (head, ["---"] * width, *rows[1:]))
            self._pieces.append("\n\n" + "\n".join(lines) + "\n\n")
        self._rows, self._cells = [], None
