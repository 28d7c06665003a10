"""One contender's server: `python -m benchmarks.service.server FD NAME DSN HEAP`."""

import gc
from contextlib import aclosing, asynccontextmanager
from typing import Any

from fastapi import FastAPI
from fastapi.responses import StreamingResponse
from langchain_core.messages import AIMessageChunk, HumanMessage
from pydantic import BaseModel

from benchmarks.chat.conversation import engine_of, history, reply_to, state_of
from benchmarks.checkpoints.stores import POSTGRES, open_saver
from benchmarks.service.model import PacedModel
from benchmarks.service.script import FROZEN, event
from benchmarks.web.process import serve_for_load


class Question(BaseModel):
    text: str


def agent(contender: str, saver: Any) -> Any:
    engine, model = engine_of(contender), PacedModel()

    async def call_model(state):
        return {"messages": [await model.ainvoke(state["messages"])]}

    async def call_tool(state):
        return {"messages": [reply_to(state["messages"])]}

    async def route(state):
        return "tools" if state["messages"][-1].tool_calls else engine.END

    builder = engine.StateGraph(state_of(contender))
    builder.add_node("model", call_model).add_node("tools", call_tool)
    builder.add_edge(engine.START, "model").add_edge("tools", "model")
    builder.add_conditional_edges("model", route, ["tools", engine.END])
    return builder.compile(checkpointer=saver)


def build_app(contender: str, dsn: str, heap: str) -> FastAPI:
    @asynccontextmanager
    async def lifespan(app: FastAPI):
        async with open_saver(contender, POSTGRES, dsn) as saver:
            app.state.graph = agent(contender, saver)
            if heap == FROZEN:
                gc.freeze()
            yield

    app = FastAPI(lifespan=lifespan)

    async def tokens(thread_id: str, text: str):
        given, config = {"messages": [HumanMessage(text)]}, _config(thread_id)
        stream = app.state.graph.astream(given, config, stream_mode="messages")
        async with aclosing(stream):
            async for message, _ in stream:
                if isinstance(message, AIMessageChunk) and message.content:
                    yield event(message.content)

    @app.post("/threads/{thread_id}/chat")
    async def chat(thread_id: str, question: Question):
        return StreamingResponse(tokens(thread_id, question.text), media_type="text/event-stream")

    @app.put("/threads/{thread_id}")
    async def fill(thread_id: str, messages: int):
        past = {"messages": history(messages)}
        await app.state.graph.aupdate_state(_config(thread_id), past, as_node="model")

    return app


def _config(thread_id: str) -> dict[str, Any]:
    return {"configurable": {"thread_id": thread_id}}


if __name__ == "__main__":
    serve_for_load(build_app)
