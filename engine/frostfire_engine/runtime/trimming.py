"""Fitting a chat into the context by leaving out its oldest turns."""

from collections.abc import Sequence
from dataclasses import dataclass

from frostfire_engine.errors import UserError
from frostfire_engine.protocol import Turn
from frostfire_engine.runtime.chat_format import ChatFormat

LONGEST_TOKEN = 128  # characters; lets a huge paste be refused without tokenising all of it


@dataclass(frozen=True)
class Prompt:
    ids: list[int]
    text: str
    dropped_turns: int


def fit(chat: ChatFormat, turns: Sequence[Turn], context: int, max_tokens: int | None) -> Prompt:
    """Cuts fall a quarter of the context apart, counted from the chat's start, so later turns reuse the cache."""
    if not any(turn.content for turn in turns):
        raise UserError("There is nothing to answer: write a message first.")
    system = [turn for turn in turns[:-1][:1] if turn.role == "system"]
    rest, quarter = turns[len(system) :], context // 4
    if (characters := sum(len(turn.content) for turn in (*system, rest[-1]))) > LONGEST_TOKEN * context:
        raise _too_long(f"more than {characters // LONGEST_TOKEN:,}", context)
    lengths = [len(chat.encode(turn.content[: LONGEST_TOKEN * context])) for turn in rest[:-1]]
    cuts, passed, mark = [0], 0, quarter
    for number, length in enumerate(lengths, 1):
        passed += length
        if number == len(lengths) or (rest[number].role == "user" and passed >= mark):
            cuts.append(number)
            mark = passed + quarter
    for cut in cuts:
        if sum(lengths[cut:]) < context:
            ids, text = chat.prompt([*system, *rest[cut:]])
            if len(ids) <= context - min(max_tokens or quarter, quarter):
                break
    if len(ids) >= context:
        raise _too_long(f"{len(ids):,}", context)
    if not ids:
        raise UserError("The model's chat template leaves nothing of this chat: choose another model.")
    return Prompt(ids, text, cut)


def _too_long(tokens: str, context: int) -> UserError:
    return UserError(
        f"The message takes {tokens} tokens and the context holds {context:,}: shorten it or choose a longer context."
    )
