"""A chat model that keeps time as a remote one does: a busy server does not slow its tokens."""

import asyncio
import json
from collections.abc import AsyncIterator, Sequence
from time import perf_counter

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessageChunk, BaseMessage
from langchain_core.outputs import ChatGenerationChunk

from benchmarks.chat.conversation import reply_to
from benchmarks.service.script import CALL_SECONDS, REPLY_SECONDS, reply_tokens


class PacedModel(BaseChatModel):
    """Asks for the tool, and then streams a reply."""

    @property
    def _llm_type(self) -> str:
        return "paced"

    def _generate(self, messages, stop=None, run_manager=None, **options):
        raise NotImplementedError("This model only streams.")

    async def _astream(
        self, messages, stop=None, run_manager=None, **options
    ) -> AsyncIterator[ChatGenerationChunk]:
        started = perf_counter()
        seconds, pieces = _script(messages)
        for number, piece in enumerate(pieces, 1):
            if (wait := started + seconds * number / len(pieces) - perf_counter()) > 0:
                await asyncio.sleep(wait)
            yield ChatGenerationChunk(message=AIMessageChunk(**piece))


def _script(messages: Sequence[BaseMessage]) -> tuple[float, list[dict]]:
    """How long this call takes, and the fields of its chunks."""
    whole = reply_to(messages)
    ending = {
        "response_metadata": whole.response_metadata,
        "usage_metadata": whole.usage_metadata,
        "chunk_position": "last",
    }
    if whole.tool_calls:
        calls = [{**call, "args": json.dumps(call["args"])} for call in whole.tool_calls]
        return CALL_SECONDS, [{"content": "", "tool_call_chunks": calls, **ending}]
    *pieces, last = ({"content": token} for token in reply_tokens(messages[-3].text, len(messages)))
    return REPLY_SECONDS, [*pieces, {**last, **ending}]
