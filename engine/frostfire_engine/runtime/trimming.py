"""Fitting a chat into the context by leaving out its oldest turns."""

from collections.abc import Sequence
from dataclasses import dataclass

from frostfire_engine.errors import RequestError, UserError
from frostfire_engine.protocol import Generate, Turn
from frostfire_engine.runtime.chat_format import PLAINLY, Asking, ChatFormat

LONGEST_TOKEN = 128  # characters; lets a huge paste be refused without tokenising all of it


@dataclass(frozen=True)
class Prompt:
    ids: list[int]
    text: str
    dropped_turns: int


def prompt_for(chat: ChatFormat, request: Generate, context: int) -> Prompt:
    turns, opening = request.turns, None
    if request.continues and turns:
        turns, opening = turns[:-1], turns[-1].content
    elif (request.schema or request.must_call) and chat.dialect.answer_opening:
        opening = ""
    asking = Asking(request.tools, request.thinking, opening)
    texts = [request.raw or "", opening or "", *(tool.description + tool.parameters for tool in request.tools)]
    texts += [call.arguments for turn in turns for call in turn.calls]
    _refuse_if_vast(texts + [turn.content for turn in turns if not request.trims], context)
    if request.raw is not None:
        text = request.raw.encode("utf-8", "replace").decode()
        return _whole(chat.tokenizer.encode(text).ids, text, context)
    if request.trims:
        return fit(chat, turns, context, request.sampling.max_tokens, asking)
    return _whole(*chat.prompt(turns, asking), context)


def fit(
    chat: ChatFormat, turns: Sequence[Turn], context: int, max_tokens: int | None, asking: Asking = PLAINLY
) -> Prompt:
    """Cuts fall a quarter of the context apart, counted from the chat's start, so later turns reuse the cache."""
    if not any(turn.content for turn in turns):
        raise UserError("There is nothing to answer: write a message first.")
    system = [turn for turn in turns[:-1][:1] if turn.role == "system"]
    rest, quarter = turns[len(system) :], context // 4
    _refuse_if_vast([turn.content for turn in (*system, rest[-1])], context)
    lengths = [len(chat.encode(turn.content[: LONGEST_TOKEN * context])) for turn in rest[:-1]]
    cuts, passed, mark = [0], 0, quarter
    for number, length in enumerate(lengths, 1):
        passed += length
        if number == len(lengths) or (rest[number].role == "user" and passed >= mark):
            cuts.append(number)
            mark = passed + quarter
    for cut in cuts:
        if sum(lengths[cut:]) < context:
            ids, text = chat.prompt([*system, *rest[cut:]], asking)
            if len(ids) <= context - min(max_tokens or quarter, quarter):
                break
    return _whole(ids, text, context, cut)


def _refuse_if_vast(texts: Sequence[str], context: int) -> None:
    if (characters := sum(map(len, texts))) > LONGEST_TOKEN * context:
        raise _too_long(f"more than {characters // LONGEST_TOKEN:,}", context)


def _whole(ids: list[int], text: str, context: int, dropped_turns: int = 0) -> Prompt:
    if len(ids) >= context:
        raise _too_long(f"{len(ids):,}", context)
    if not ids:
        raise RequestError("Nothing is left of this prompt for the model to read: write more, or choose another model.")
    return Prompt(ids, text, dropped_turns)


def _too_long(tokens: str, context: int) -> UserError:
    return RequestError(
        f"The message takes {tokens} tokens and the context holds {context:,}: shorten it or choose a longer context.",
        "context_length_exceeded",
    )
