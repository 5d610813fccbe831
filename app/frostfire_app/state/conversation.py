"""The open chat, and the reply that is being written into it or into another."""

import time
from dataclasses import replace

from frostfire_app.state.chats import Chat, ChatMessage, ChatStore
from frostfire_app.state.session import Session
from frostfire_app.state.watchers import Watchers
from frostfire_engine import protocol
from frostfire_engine.protocol import ModelFiles, Turn

SAVE_EVERY_SECONDS = 0.5


def turns_for(system_prompt: str, messages: list[ChatMessage]) -> tuple[Turn, ...]:
    """`messages` end with the question. Earlier ones that got no answer are left out: templates insist that roles
    alternate, and one message that was too long must not fail all that follow."""
    turns = [Turn("system", system_prompt)] if system_prompt.strip() else []
    for question, answer in zip(messages[::2], messages[1::2], strict=False):
        if answer.text.strip():
            turns += [Turn("user", question.text), Turn("assistant", answer.text)]
    return (*turns, Turn("user", messages[-1].text))


class Conversation:
    """`changed` tells of the open chat and its path, `listed` of the list of chats, `reply_changed` of `reply`."""

    def __init__(self, store: ChatStore, session: Session, system_prompt: str) -> None:
        self.changed, self.listed, self.reply_changed = Watchers(), Watchers(), Watchers()
        self.store = store
        self.chat: Chat | None = None  # None: a new chat, which is stored with its first message
        self.system_prompt = system_prompt
        self.messages: list[ChatMessage] = []
        self.reply: ChatMessage | None = None
        self._session = session
        self._saved_at = 0.0

    def begin_new(self, system_prompt: str) -> None:
        self.chat, self.system_prompt, self.messages = None, system_prompt, []
        self.changed.tell()

    def open(self, chat_id: int) -> None:
        self.chat = next((chat for chat in self.store.chats() if chat.id == chat_id), None)
        self.system_prompt = self.chat.system_prompt if self.chat else ""
        path = self.store.path(chat_id) if self.chat else []
        self.messages = [self.reply if self.reply and self.reply.id == message.id else message for message in path]
        self.changed.tell()

    def rename(self, chat_id: int, title: str) -> None:
        self.store.rename(chat_id, title)
        self.listed.tell()

    def set_deleted(self, chat_id: int, deleted: bool) -> None:
        if self.reply and self.reply.chat_id == chat_id:
            self._session.stop()
        self.store.set_deleted(chat_id, deleted)
        self.listed.tell()

    def set_system_prompt(self, system_prompt: str) -> None:
        self.system_prompt = system_prompt
        if self.chat:
            self.store.set_system_prompt(self.chat.id, system_prompt)

    def send(self, model: ModelFiles, text: str, *, in_place_of: ChatMessage | None = None) -> None:
        self.chat = self.chat or self.store.create(text, self.system_prompt)
        earlier = self._before(in_place_of) if in_place_of else self.messages
        if earlier and earlier[-1].role == "user":  # the app was killed between a question and its empty reply
            earlier = [*earlier, self.store.add(self.chat.id, earlier[-1].id, "assistant")]
        question = self.store.add(self.chat.id, earlier[-1].id if earlier else None, "user", text)
        self._answer(model, [*earlier, question])

    def regenerate(self, model: ModelFiles, reply: ChatMessage) -> None:
        self._answer(model, self._before(reply))

    def show_version(self, message: ChatMessage, step: int) -> None:
        versions = self.store.versions(message)
        self.store.show_version(message.chat_id, versions[(versions.index(message.id) + step) % len(versions)])
        self.open(message.chat_id)

    def _before(self, message: ChatMessage) -> list[ChatMessage]:
        return [earlier for earlier in self.messages if earlier.id < message.id]

    def _answer(self, model: ModelFiles, messages: list[ChatMessage]) -> None:
        reply = self.store.add(messages[-1].chat_id, messages[-1].id, "assistant")
        reply.details.model = model.name
        self.reply, self.messages, self._saved_at = reply, [*messages, reply], 0.0
        self.listed.tell()
        self.changed.tell()
        self._session.answer(model, turns_for(self.system_prompt, messages), lambda event: self._apply(reply, event))

    def _apply(self, reply: ChatMessage, event: protocol.Message) -> None:
        details = reply.details
        if self._session.loaded:
            details.mode, details.emulated = self._session.loaded.facts.mode, self._session.loaded.facts.emulated
        match event:
            case protocol.TextDelta(reasoning=True):
                reply.reasoning += event.text
            case protocol.TextDelta():
                reply.text += event.text
            case protocol.Notice():
                details.notices += (event.text,)
            case protocol.Telemetry() if event.tokens and event.seconds > 0:
                seconds = event.seconds + (details.tokens / details.decode_tps if details.decode_tps else 0)
                details.tokens += event.tokens
                details.decode_tps = details.tokens / seconds
            case protocol.Finished():
                reply.details = replace(
                    details,
                    ending=event.reason,
                    tokens=event.completion_tokens,
                    decode_tps=event.decode_tps,
                    first_token_seconds=event.first_token_seconds,
                )
            case protocol.Failed():
                details.ending, details.error = "failed", event.text
            case protocol.Cancelled():
                details.ending = "cancelled"
            case _:
                return
        if reply.details.ending:
            self.reply = None
        self.reply_changed.tell()
        if reply.details.ending or time.monotonic() - self._saved_at >= SAVE_EVERY_SECONDS:
            self._saved_at = time.monotonic()
            self.store.save(reply)
