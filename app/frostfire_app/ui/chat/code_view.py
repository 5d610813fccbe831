"""A block of code: highlighted, with its language and a button that copies it."""

from functools import cache, lru_cache

from pygments.lexer import Lexer
from pygments.lexers import get_lexer_by_name
from pygments.styles import get_style_by_name
from pygments.token import Text, _TokenType
from pygments.util import ClassNotFound
from PySide6.QtGui import QColor, QTextCharFormat, QTextCursor

from frostfire_app.ui import theme
from frostfire_app.ui.chat.markdown import Code
from frostfire_app.ui.chat.text_view import TextView
from frostfire_app.ui.widgets import STRETCH, CopyButton, Frame, Label, column, row

MONOSPACE = ["Cascadia Mono", "Consolas", "DejaVu Sans Mono", "Liberation Mono", "monospace"]
RELEXED_CHARACTERS = 2000  # as code streams in, colours further back than this are left alone


@lru_cache(maxsize=64)
def _lexer(language: str) -> Lexer:
    try:
        return get_lexer_by_name(language, stripnl=False, ensurenl=False)
    except ClassNotFound:
        return _lexer("text")


@cache
def _format(style_name: str, token: _TokenType) -> QTextCharFormat:
    style = get_style_by_name(style_name)
    while not style.styles_token(token) and token.parent:
        token = token.parent
    look = QTextCharFormat()
    look.setFontFamilies(MONOSPACE)
    look.setFontPointSize(9.5)
    if colour := style.style_for_token(token)["color"]:
        look.setForeground(QColor("#" + colour))
    return look


class _HighlightedText(TextView):
    def __init__(self) -> None:
        super().__init__("Code")
        self.code = Code("", "")
        self._style = ""
        self._settled = 0  # characters whose colours are final
        self._settled_position = 0  # the same place in the document, which counts UTF-16 units
        self.document().setUndoRedoEnabled(False)
        self.setLineWrapMode(TextView.LineWrapMode.NoWrap)

    def set_code(self, code: Code) -> None:
        style = theme.current().code_style
        continues = code.language == self.code.language and code.text.startswith(self.code.text[: self._settled])
        if not continues or style != self._style:
            self._settled = self._settled_position = 0
        self.code, self._style = code, style
        cursor = QTextCursor(self.document())
        cursor.beginEditBlock()
        cursor.setPosition(self._settled_position)
        cursor.movePosition(QTextCursor.MoveOperation.End, QTextCursor.MoveMode.KeepAnchor)
        cursor.removeSelectedText()
        offset = self._settled
        for token, piece in _lexer(code.language).get_tokens(code.text[offset:]):
            cursor.insertText(piece, _format(style, token))
            offset += len(piece)
            if token in Text and piece.endswith("\n") and offset < len(code.text) - RELEXED_CHARACTERS:
                self._settled, self._settled_position = offset, cursor.position()
        cursor.endEditBlock()

    def restyle(self) -> None:
        if self.document().characterCount() > 1 and self._style != theme.current().code_style:
            self.set_code(self.code)


class CodeView(Frame):
    def __init__(self) -> None:
        super().__init__("code")
        self._language = Label(kind="small")
        self._text = _HighlightedText()
        heading = row(self._language, STRETCH, CopyButton("Copy code", lambda: self._text.code.text))
        self.setLayout(column(heading, self._text, spacing=2, margins=(14, 4, 6, 12)))

    def set_block(self, code: Code) -> None:
        self._language.setText(code.language[:30] or "text")
        self._text.set_code(code)
