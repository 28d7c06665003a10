"""Carries a chat model's tokens to the `messages` stream."""

from __future__ import annotations

from typing import Any
from uuid import UUID

from langchain_core.callbacks import BaseCallbackHandler

from .._aio.portal import running_loop
from .._features.node_call import NodeCall
from .._types.runtime import CURRENT
from .messages_mode import NO_STREAM, MessagesMode, with_tags


class Tokens(BaseCallbackHandler):
    run_inline = True  # in order, and in the node's own context
    raise_error = True  # a lost token must not pass as a log line
    ignore_chain = ignore_agent = ignore_retriever = ignore_retry = ignore_custom_event = True

    def __init__(self, mode: MessagesMode) -> None:
        self._mode = mode
        self._models: dict[UUID, tuple[NodeCall, dict[str, Any]]] = {}

    # A model streams under `invoke` too when one of its handlers has these two methods.
    def tap_output_aiter(self, run_id: UUID, output: Any) -> Any:
        return output

    def tap_output_iter(self, run_id: UUID, output: Any) -> Any:
        return output

    def on_chat_model_start(self, *args: Any, run_id: UUID, **details: Any) -> None:
        call, tags = CURRENT.get(), details.get("tags") or []
        if not isinstance(call, NodeCall) or self._mode not in (run := call.attempt.step.run).hooks:
            return
        if NO_STREAM.isdisjoint(tags) and not self._mode.keeps_out(run):
            metadata = {**call.config["metadata"], **(details.get("metadata") or {})}
            self._models[run_id] = call, with_tags(metadata, tags)

    def on_llm_error(self, error: BaseException, *, run_id: UUID, **details: Any) -> None:
        self._models.pop(run_id, None)

    # To wait for a slow reader, a model on the loop needs a coroutine, and one on a thread a
    # function that blocks. LangChain looks the method up for each event.
    @property
    def on_llm_new_token(self) -> Any:
        return self._write if running_loop() is None else self._send

    on_llm_end = on_llm_new_token

    def _write(self, *args: Any, **details: Any) -> None:
        if (found := self._read(*args, **details)) is not None:
            found[0].write(found[1], "messages")

    async def _send(self, *args: Any, **details: Any) -> None:
        if (found := self._read(*args, **details)) is not None:
            await found[0].send(found[1], "messages")

    def _read(
        self, response: Any = None, *, run_id: UUID, chunk: Any = None, **details: Any
    ) -> tuple[NodeCall, Any] | None:
        """A token, or at the end the whole reply of a model that gave no tokens."""
        if run_id not in self._models:
            return None
        call, metadata = self._models[run_id]
        is_end = hasattr(response, "generations")
        if is_end:
            del self._models[run_id]
            chunk = next((reply for replies in response.generations for reply in replies), None)
        message = getattr(chunk, "message", None)
        if message is None or (is_end and self._mode.is_shown(message)):
            return None
        self._mode.note(message, call.attempt)
        return call, (message, metadata)
