from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from frostfire_engine import protocol
from tests.engine.damage import damaged, seeded


@seeded(300)
@given(st.one_of(*map(st.builds, protocol.MESSAGES.values())))
def test_a_message_is_one_line_and_comes_back_the_same(message):
    line = protocol.encode(message)
    assert line.count(b"\n") == 1 and line.isascii()
    assert repr(protocol.decode(line)) == repr(message)


@pytest.mark.parametrize(
    "line",
    [
        b"",
        b"\xff",
        b"[]",
        b'{"type": "Done"',
        b'{"type": "Done"}',
        b'{"type": "Outcome", "request_id": 1}',
        b'{"type": "Done", "request_id": true}',
        b'{"type": "Done", "request_id": 1, "extra": 1}',
        b'{"type": "Generate", "request_id": 1, "turns": [{"role": "robot", "content": ""}]}',
        pytest.param(b"[" * 100_000, id="deep"),
        pytest.param(b'{"type": "Load", "options": {"vram_gib": 1' + b"0" * 400 + b"}}", id="vast"),
    ],
)
def test_anything_else_is_a_value_error(line):
    with pytest.raises(ValueError):
        protocol.decode(line)


@seeded(300)
@given(st.one_of(*map(st.builds, protocol.MESSAGES.values())).map(protocol.encode).flatmap(damaged))
def test_a_damaged_line_is_a_value_error_or_a_sound_message(line):
    with suppress(ValueError):
        message = protocol.decode(line)
        assert repr(protocol.decode(protocol.encode(message))) == repr(message)
