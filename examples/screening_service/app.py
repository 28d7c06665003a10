"""A screening service: three reviewers at once, a person's approval, and then one email.

    python examples/screening_service/app.py

Open the address that it prints. Reload the page, or stop and restart the server, at any moment:
the screening goes on from where it was. It needs the `web` extra.
"""

import argparse
import asyncio
import operator
import re
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Annotated, TypedDict

import uvicorn
from fastapi import FastAPI
from fastapi.responses import FileResponse
from pydantic import BaseModel, Field

from bsp_async import START, Overwrite, StateGraph, interrupt
from bsp_async.checkpoint import SqliteSaver
from bsp_async.web import graph_router

# Each reviewer looks for its words one at a time. A real one would call a model.
CHECKLISTS = {
    "skills": ("python", "asyncio", "postgres", "rust"),
    "teamwork": ("mentored", "led", "reviewed", "paired", "taught", "hired"),
    "experience": ("years", "production", "on-call", "launched", "scaled", "migrated", "patent"),
}


class Application(BaseModel):
    """All that a client may send."""

    name: str = Field(min_length=1, max_length=100)
    email: str = Field(pattern=r"^[^@\s]+@[^@\s]+$")
    resume_text: str = Field(min_length=1)


class Report(TypedDict):
    """All that a client is shown."""

    name: str
    reviews: Annotated[dict[str, dict], operator.or_]
    score: Annotated[int, operator.add]
    outcome: str


class Screening(Report):
    email: str
    resume_text: str
    is_approved: bool


async def intake(state):
    """A thread keeps its state, so a second application would add to the first one's score."""
    return {"score": Overwrite(0), "reviews": Overwrite({}), "outcome": ""}


def reviewer(topic, pace):
    async def review(state, writer):
        words, wanted = re.findall(r"[\w-]+", state["resume_text"].lower()), CHECKLISTS[topic]
        for done in range(1, len(wanted) + 1):
            await asyncio.sleep(pace)
            writer({"reviewer": topic, "share": done / len(wanted)})
        found = [word for word in wanted if word in words]
        points = 10 * len(found)
        return {"score": points, "reviews": {topic: {"points": points, "found": found}}}

    return review


async def approval(state):
    question = f"{state['name']} scored {state['score']}. Invite them to an interview?"
    return {"is_approved": interrupt(question, response_schema=bool)}


async def send_email(to, subject):
    print(f"Email to {to}: {subject}", flush=True)


async def notify(state, runtime):
    subject = "Invitation to interview" if state["is_approved"] else "Thank you for applying"
    await runtime.once("email", send_email, state["email"], subject)
    return {"outcome": "invited" if state["is_approved"] else "rejected"}


def build_graph(saver, pace):
    builder = StateGraph(Screening, input_schema=Application, output_schema=Report)
    builder.add_node(intake).add_edge(START, "intake")
    builder.add_sequence([approval, notify])
    for topic in CHECKLISTS:
        builder.add_node(topic, reviewer(topic, pace))
        builder.add_edge("intake", topic)
        builder.add_edge(topic, "approval")
    return builder.compile(saver, name="screening")


def create_app(database, pace=0.6):
    saver = SqliteSaver(database)

    @asynccontextmanager
    async def lifespan(app):
        async with saver:
            yield

    app = FastAPI(title="Screening service", lifespan=lifespan)
    app.include_router(graph_router(build_graph(saver, pace)))

    @app.get("/", include_in_schema=False)
    async def page():
        return FileResponse(Path(__file__).with_name("index.html"))

    return app


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Serve the screening example on 127.0.0.1.")
    parser.add_argument("--port", type=int, default=8000)
    parser.add_argument("--db", default="screening.db", help="the SQLite file")
    arguments = parser.parse_args()
    uvicorn.run(create_app(arguments.db), host="127.0.0.1", port=arguments.port, access_log=False)
