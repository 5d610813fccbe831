import sqlite3
import subprocess
import sys
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

import pytest

import frostfire_app
import frostfire_engine
from frostfire_app.state.chats import VERSION, Chat, ChatStore, Details
from frostfire_engine.errors import UserError


@pytest.fixture
def store(tmp_path: Path) -> Iterator[ChatStore]:
    with closing(ChatStore(tmp_path / "chats.sqlite")) as store:
        yield store


def texts(store: ChatStore, chat_id: int) -> list[str]:
    return [message.text for message in store.path(chat_id)]


def test_a_reply_comes_back_as_it_was_saved(store: ChatStore) -> None:
    chat = store.create("'); DROP TABLE chats; --")
    reply = store.add(chat.id, None, "assistant")
    reply.text, reply.reasoning = "龘 \0 🙂", "plan"
    reply.details = Details("length", notices=("trimmed",), mode="fast", tokens=5, decode_tps=2.5)
    store.save(reply)
    assert (store.chats(), store.path(chat.id)) == ([chat], [reply])


def test_half_a_surrogate_pair_does_not_lose_the_message(store: ChatStore) -> None:
    chat = store.create("a\ud83db")
    store.add(chat.id, None, "user", "a\ud83db")
    assert texts(store, chat.id) == ["a?b"]


def test_a_branch_hides_the_old_path_until_it_is_chosen_again(store: ChatStore) -> None:
    chat = store.create("branches")
    first = store.add(chat.id, None, "user", "first")
    store.add(chat.id, first.id, "assistant", "its reply")
    second = store.add(chat.id, None, "user", "second")
    assert (texts(store, chat.id), store.versions(second)) == (["second"], [first.id, second.id])
    store.show_version(chat.id, first.id)
    assert texts(store, chat.id) == ["first", "its reply"]


def test_a_title_is_one_line_and_never_blank(store: ChatStore) -> None:
    chat = store.create("  two\nlines ")
    store.rename(chat.id, " ")
    assert store.chats()[0].title == "two lines"


def test_a_deleted_chat_is_erased_at_the_next_start(tmp_path: Path) -> None:
    path = tmp_path / "chats.sqlite"
    with closing(ChatStore(path)) as store:
        chat = store.create("private words")
        store.add(chat.id, None, "user", "private words")
        store.set_deleted(chat.id, True)
    ChatStore(path).close()
    assert b"private words" not in path.read_bytes()


def test_a_message_outlives_a_process_that_never_closes_the_store(tmp_path: Path) -> None:
    roots = [str(Path(package.__path__[0]).parent) for package in (frostfire_app, frostfire_engine)]
    script = f"""import os, pathlib, sys; sys.path[:0] = {roots!r}
from frostfire_app.state.chats import ChatStore
store = ChatStore(pathlib.Path(sys.argv[1]))
store.add(store.create("title").id, None, "user", "just sent")
os._exit(9)"""
    assert subprocess.run([sys.executable, "-c", script, tmp_path / "chats.sqlite"]).returncode == 9
    with closing(ChatStore(tmp_path / "chats.sqlite")) as store:
        assert texts(store, store.chats()[0].id) == ["just sent"]


def test_a_newer_or_damaged_file_is_refused_and_left_alone(tmp_path: Path) -> None:
    newer, damaged = tmp_path / "newer.sqlite", tmp_path / "damaged.sqlite"
    with closing(sqlite3.connect(newer)) as database:
        database.execute(f"PRAGMA user_version = {VERSION + 1}")
    damaged.write_bytes(b"not a database" * 100)
    for path, advice in ((newer, "update Frostfire"), (damaged, "is damaged: move it")):
        before = path.read_bytes()
        with pytest.raises(UserError, match=advice):
            ChatStore(path)
        assert path.read_bytes() == before


def test_a_chat_erased_by_another_window_is_not_taken_for_damage(tmp_path: Path) -> None:
    first = ChatStore(tmp_path / "chats.sqlite")
    chat = first.create("Hello")
    first.set_deleted(chat.id, True)
    ChatStore(tmp_path / "chats.sqlite").close()
    with pytest.raises(UserError, match="deleted in another window"):
        first.add(chat.id, None, "user", "Hello")
    first.close()


def test_a_store_of_the_first_version_opens_whole(tmp_path):
    with closing(sqlite3.connect(tmp_path / "chats.sqlite")) as database:
        database.executescript(
            """CREATE TABLE chats (
                id INTEGER PRIMARY KEY AUTOINCREMENT, title, system_prompt, updated, leaf_id, deleted);
            CREATE TABLE messages (
                id INTEGER PRIMARY KEY AUTOINCREMENT, chat_id, parent_id, role, created, text, reasoning, details);
            INSERT INTO chats VALUES (1, 'Old', 'Be brief.', 0, 2, 0);
            INSERT INTO messages VALUES (1, 1, NULL, 'user', 0, 'Why?', '', '{}'),
                (2, 1, 1, 'assistant', 0, 'So.', 'plan', '{"ending": "stop", "notices": [], "tokens": 3}');
            PRAGMA user_version = 1;"""
        )
    for pinned in (False, True):
        with closing(ChatStore(tmp_path / "chats.sqlite")) as store:
            assert store.chats() == [Chat(1, "Old", "Be brief.", pinned)]
            assert (texts(store, 1), store.path(1)[1].details) == (["Why?", "So."], Details("stop", tokens=3))
            store.set_pinned(1, True)
