"""A block of code: highlighted, with its language and a button that copies it."""

from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache, lru_cache

from pygments.lexer import Lexer
from pygments.lexers.special import TextLexer
from pygments.styles import get_style_by_name
from pygments.token import Text, _TokenType
from pygments.util import ClassNotFound
from PySide6.QtCore import QTimer
from PySide6.QtGui import QColor, QTextCharFormat, QTextCursor

from frostfire_app.ui import theme
from frostfire_app.ui.chat.markdown import Code
from frostfire_app.ui.chat.text_view import TextView
from frostfire_app.ui.widgets import STRETCH, CopyButton, Frame, Label, column, row

MONOSPACE = ["Cascadia Mono", "Consolas", "DejaVu Sans Mono", "Liberation Mono", "monospace"]
RELEXED_CHARACTERS = 2000  # as code streams in, colours further back than this are left alone
RETRY_MILLISECONDS = 30
_PLAIN, _loader = TextLexer(stripnl=False, ensurenl=False), ThreadPoolExecutor(1, "lexers")


@lru_cache(maxsize=64)
def lexer_for(language: str) -> Future[Lexer]:
    """Compiling a language's patterns takes long enough to be seen."""
    return _loader.submit(_load, language)


def _load(language: str) -> Lexer:
    from pygments.lexers import get_lexer_by_name

    try:
        return get_lexer_by_name(language, stripnl=False, ensurenl=False)
    except ClassNotFound:
        return _PLAIN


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
        self._lexer: Lexer = _PLAIN
        self._retry = QTimer(self, singleShot=True, interval=RETRY_MILLISECONDS)
        self._retry.timeout.connect(lambda: self.set_code(self.code))
        self._settled = 0  # characters whose colours are final
        self._settled_position = 0  # the same place in the document, which counts UTF-16 units
        self.document().setUndoRedoEnabled(False)
        self.setLineWrapMode(TextView.LineWrapMode.NoWrap)

    def set_code(self, code: Code) -> None:
        style, loading = theme.current().code_style, lexer_for(code.language)
        if loading.done():
            lexer = loading.result()
        else:
            lexer = _PLAIN
            self._retry.start()
        continues = lexer is self._lexer and code.text.startswith(self.code.text[: self._settled])
        if not continues or style != self._style:
            self._settled = self._settled_position = 0
        self.code, self._style, self._lexer = code, style, lexer
        cursor = QTextCursor(self.document())
        cursor.beginEditBlock()
        cursor.setPosition(self._settled_position)
        cursor.movePosition(QTextCursor.MoveOperation.End, QTextCursor.MoveMode.KeepAnchor)
        cursor.removeSelectedText()
        offset = self._settled
        for token, piece in lexer.get_tokens(code.text[offset:]):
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
