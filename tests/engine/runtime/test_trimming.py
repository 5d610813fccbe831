from itertools import pairwise

import pytest

from frostfire_engine.errors import UserError
from frostfire_engine.protocol import Turn
from frostfire_engine.runtime.trimming import fit
from tests.engine.tiny import byte_chat

CHAT = byte_chat()


def dialogue(questions):
    turns = [Turn("system", "RULES")]
    for number in range(questions):
        turns += [Turn("user", f"question {number:03} " * 3), Turn("assistant", f"answer {number:03} " * 3)]
    return turns[:-1]


def test_a_chat_that_fits_is_whole():
    assert fit(CHAT, dialogue(3), 1000, None).dropped_turns == 0


def test_the_oldest_turns_go_and_the_system_prompt_and_newest_message_stay():
    prompt = fit(CHAT, dialogue(40), 1000, None)
    assert "RULES" in prompt.text and "question 039" in prompt.text and "question 000" not in prompt.text
    assert prompt.dropped_turns % 2 == 0 and 400 < len(prompt.ids) <= 750


def test_most_turns_of_a_full_chat_keep_the_same_start():
    cuts = [fit(CHAT, dialogue(questions), 2000, None).dropped_turns for questions in range(30, 70)]
    assert 0 < sum(before != after for before, after in pairwise(cuts)) <= 8


def test_one_message_too_long_is_refused_with_both_counts():
    with pytest.raises(UserError, match="takes 319 tokens and the context holds 100"):
        fit(CHAT, [Turn("user", "x" * 300)], 100, None)


def test_a_huge_paste_is_refused_without_being_tokenised():
    with pytest.raises(UserError, match="more than 78,125 tokens"):
        fit(None, [Turn("user", "x" * 10**7)], 100, None)


@pytest.mark.parametrize("turns", [[], [Turn("user", "")]])
def test_nothing_to_answer_is_said(turns):
    with pytest.raises(UserError, match="write a message"):
        fit(CHAT, turns, 100, None)
