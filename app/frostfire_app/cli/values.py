"""Checks the values of flags, and says what was wanted."""

import math
from argparse import ArgumentTypeError
from collections.abc import Callable
from contextlib import suppress

LARGEST_INTEGER = 2**31 - 1


def integer(least: int, most: int = LARGEST_INTEGER) -> Callable[[str], int]:
    def read(text: str) -> int:
        with suppress(ValueError):
            if least <= int(text) <= most:
                return int(text)
        raise ArgumentTypeError(f"{text!r} is not a whole number from {least} to {most}")

    return read


def _number(wanted: str, accepts: Callable[[float], bool]) -> Callable[[str], float]:
    def read(text: str) -> float:
        with suppress(ValueError):
            if math.isfinite(float(text)) and accepts(float(text)):
                return float(text)
        raise ArgumentTypeError(f"{text!r} is not a number {wanted}")

    return read


not_negative = _number("of 0 or more, such as 1.5", lambda value: value >= 0)
positive = _number("above 0, such as 1.1", lambda value: value > 0)
share = _number("from 0 to 1", lambda value: 0 <= value <= 1)


def gpu(text: str) -> str:
    if text in ("auto", "off", "emulated"):
        return text
    if text.isdecimal():
        return str(int(text))
    raise ArgumentTypeError(f"{text!r} is not auto, off, emulated or a card's number")


def words(text: str) -> str:
    if not text:
        raise ArgumentTypeError("the text is empty")
    return text.encode(errors="replace").decode()  # a shell can pass bytes that are no text, which tokenizers refuse
