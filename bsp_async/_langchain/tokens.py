"""Carries a chat model's tokens to the `messages` stream."""

from __future__ import annotations

from threading import get_ident
from typing import Any
from uuid import UUID

from langchain_core.callbacks import BaseCallbackHandler

from .._aio.portal import running_loop
from .._features.node_call import NodeCall
from .._types.runtime import CURRENT
from .messages_mode import NO_STREAM, MessagesMode, with_tags


class _Reply:
    """Of one call to a model."""

    def __init__(self, call: NodeCall, mode: MessagesMode, metadata: dict[str, Any]) -> None:
        self.call = call
        self.mode = mode
        self._metadata = metadata
        self._noted_id: str | None = None

    def chunk_of(self, message: Any) -> tuple[Any, dict[str, Any]]:
        """For the stream, which then counts the message as shown. Tokens share their id."""
        if not message.id or message.id != self._noted_id:
            self.mode.note(message, self.call.attempt)
            self._noted_id = message.id
        return message, self._metadata


class Tokens(BaseCallbackHandler):
    run_inline = True  # in order, and in the node's own context
    raise_error = True  # a lost token must not pass as a log line
    ignore_chain = ignore_agent = ignore_retriever = ignore_retry = ignore_custom_event = True

    def __init__(self) -> None:
        self._replies: dict[UUID, _Reply] = {}
        self._loops_thread = get_ident()

    # A model streams under `invoke` too when one of its handlers has these two methods.
    def tap_output_aiter(self, run_id: UUID, output: Any) -> Any:
        return output

    def tap_output_iter(self, run_id: UUID, output: Any) -> Any:
        return output

    def on_chat_model_start(self, *args: Any, run_id: UUID, **details: Any) -> None:
        call, tags = CURRENT.get(), details.get("tags") or []
        if not (isinstance(call, NodeCall) and NO_STREAM.isdisjoint(tags)):
            return
        run = call.attempt.step.run
        if (mode := run.find(MessagesMode)) and mode.tokens is self and not mode.keeps_out(run):
            metadata = {**call.config["metadata"], **(details.get("metadata") or {})}
            self._replies[run_id] = _Reply(call, mode, with_tags(metadata, tags))

    def on_llm_error(self, error: BaseException, *, run_id: UUID, **details: Any) -> None:
        self._replies.pop(run_id, None)

    # To wait for a slow reader, a model on the loop needs a coroutine, and one on a thread a
    # function that blocks. LangChain looks the method up for each event.
    @property
    def on_llm_new_token(self) -> Any:
        is_on_loop = get_ident() == self._loops_thread or running_loop()  # the first is quicker
        return self._send_token if is_on_loop else self._write_token

    @property
    def on_llm_end(self) -> Any:
        return self._write_whole if running_loop() is None else self._send_whole

    def _write_token(self, token: Any, *, run_id: UUID, chunk: Any = None, **details: Any) -> None:
        if (reply := self._replies.get(run_id)) and hasattr(chunk, "message"):
            reply.call.write(reply.chunk_of(chunk.message), "messages")

    async def _send_token(
        self, token: Any, *, run_id: UUID, chunk: Any = None, **details: Any
    ) -> None:
        if (reply := self._replies.get(run_id)) and hasattr(chunk, "message"):
            await reply.call.send(reply.chunk_of(chunk.message), "messages")

    def _write_whole(self, response: Any, *, run_id: UUID, **details: Any) -> None:
        if (reply := self._replies.pop(run_id, None)) and (whole := _unshown(reply, response)):
            reply.call.write(reply.chunk_of(whole.message), "messages")

    async def _send_whole(self, response: Any, *, run_id: UUID, **details: Any) -> None:
        if (reply := self._replies.pop(run_id, None)) and (whole := _unshown(reply, response)):
            await reply.call.send(reply.chunk_of(whole.message), "messages")


def _unshown(reply: _Reply, response: Any) -> Any:
    """The generation of a model that gave no tokens."""
    first = next((one for generations in response.generations for one in generations), None)
    message = getattr(first, "message", None)
    return None if message is None or reply.mode.is_shown(message) else first
