import json
from contextlib import closing
from dataclasses import replace

import pytest

from frostfire_app.state import chat_files
from frostfire_app.state.chats import Attachment, ChatStore
from frostfire_engine.errors import UserError


@pytest.fixture
def store(tmp_path):
    with closing(ChatStore(tmp_path / "chats.sqlite")) as store:
        chat = store.create("Café 龘", "Be brief.")
        question = store.add(chat.id, None, "user", "Why? 🙂", [Attachment("a.txt", "Because")])
        first, _ = (store.add(chat.id, question.id, "assistant", text) for text in ("First", "Second"))
        store.show_version(chat.id, first.id)
        chat_files.export(store.file, chat, tmp_path / "chat.json", "json")
        yield store


def without_ids(messages):
    return [replace(message, id=0, chat_id=0, parent_id=None) for message in messages]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_an_export_comes_back_whole_however_an_editor_saved_it(store, tmp_path, encoding):
    file, [chat] = tmp_path / "chat.json", store.chats()
    file.write_text(json.dumps(json.loads(file.read_bytes()), ensure_ascii=False, indent=2), encoding, newline="\r\n")
    copy = chat_files.import_chat(store.file, file)
    assert replace(copy, id=chat.id) == chat
    for read in (store.tree, store.path):
        assert without_ids(read(copy.id)) == without_ids(read(chat.id))


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda it: it.update(version=99), "newer Frostfire"),
        (lambda it: it.update(leaf_id=99), "last message is missing"),
        (lambda it: it["messages"][0].update(parent_id=2), "message 1 does not answer"),
        (lambda it: it["messages"][1].update(role="user"), "message 2 does not answer"),
        (lambda it: it["messages"][2].update(id=2), "message 2 does not answer"),
        (lambda it: it["messages"][2].update(text=7), "text: expected str"),
        (lambda it: it["messages"][2].pop("role"), "role is missing"),
        (lambda it: it["messages"][2]["details"].update(decode_tps=float("nan")), "message 3 is out of range"),
    ],
)
def test_a_damaged_export_is_refused_and_adds_nothing(store, tmp_path, damage, cause):
    file = tmp_path / "chat.json"
    damage(fields := json.loads(file.read_bytes()))
    file.write_text(json.dumps(fields))
    with pytest.raises(UserError, match=cause):
        chat_files.import_chat(store.file, file)
    assert len(store.chats()) == 1
