"""The official client, the server and the real engine together."""

import json

import openai
import pytest

from tests.app.server.served import serving

PLACE = {"type": "object", "properties": {"city": {"enum": ["Oslo", "Rome"]}, "days": {"enum": [1, 2, 3]}}}
PLACE |= {"required": ["city", "days"], "additionalProperties": False}


@pytest.fixture(scope="module")
def chat(small_checkpoint, tmp_path_factory):
    options = "--mode", "exact", "--gpu", "off", "--context", "512"
    with serving(tmp_path_factory.mktemp("real"), str(small_checkpoint), *options) as served:
        yield lambda content, **fields: served.chat(content, **{"model": "", "temperature": 0} | fields)


def test_lengths_stops_seeds_and_streams(chat):
    question = "What is the capital of France?"
    cut = chat(question, max_completion_tokens=5)
    assert (cut.choices[0].finish_reason, cut.usage.completion_tokens) == ("length", 5)
    whole = chat(question, max_tokens=20).choices[0].message.content
    assert "Paris" in whole and chat(question, stop=[" Par"]).choices[0].message.content == whole.partition(" Par")[0]
    varied = {"temperature": 2, "top_p": 1, "extra_body": {"top_k": 0}, "seed": -3, "max_tokens": 20}
    streamed = "".join(chunk.choices[0].delta.content or "" for chunk in chat(question, stream=True, **varied))
    assert streamed == chat(question, **varied).choices[0].message.content != whole
    with pytest.raises(openai.BadRequestError, match=r"takes 6\d\d tokens and the context holds 512"):
        chat("word " * 600)


def test_a_schema_and_a_required_tool_are_kept_to(chat):
    shaped = {"type": "json_schema", "json_schema": {"name": "trip", "schema": PLACE}}
    answer = json.loads(chat("Plan a trip.", response_format=shaped).choices[0].message.content)
    tools = [{"type": "function", "function": {"name": "forecast", "parameters": PLACE}}]
    choice = chat("Will it rain in Rome?", tools=tools, tool_choice="required").choices[0]
    [call] = choice.message.tool_calls
    assert (choice.finish_reason, call.function.name) == ("tool_calls", "forecast")
    for trip in (answer, json.loads(call.function.arguments)):
        assert trip.keys() == {"city", "days"} and trip["city"] in ("Oslo", "Rome")
    with pytest.raises(openai.BadRequestError, match="schema cannot be used"):
        chat("Hi", response_format={"type": "json_schema", "json_schema": {"name": "x", "schema": {"type": "nothing"}}})
