"""Structured output, which the saver must keep for the next turn."""

from dataclasses import dataclass

from langchain.agents import create_agent
from langchain.agents.structured_output import (
    ProviderStrategy,
    StructuredOutputValidationError,
    ToolStrategy,
)
from pydantic import BaseModel

from benchmarks.programs.kit import look, main, model, scenario, weather


class Wind(BaseModel):
    speed: int


class Report(BaseModel):
    city: str
    wind: Wind | None = None


@dataclass
class Advice:
    coat: bool


async def turns(s, strategy, *replies):
    graph = create_agent(model(*replies), [weather], response_format=strategy, checkpointer=s.saver)
    await s.run(graph, "Oslo?")
    await s.run(graph, "And now?")
    await s.history(graph)


@scenario
async def tool_strategy(s):
    first, second = {"city": "Oslo", "wind": {"speed": 3}}, {"city": "Rome"}
    await turns(
        s, ToolStrategy(Report), [look()], [("Report", first)], [look()], [("Report", second)]
    )


@scenario
async def tool_strategy_with_a_union_and_mistakes(s):
    report, advice = ("Report", {"city": "Oslo"}), ("Advice", {"coat": True})
    await turns(
        s, ToolStrategy(Report | Advice), [("Report", {})], [advice], [report, advice], [report]
    )


@scenario
async def tool_strategy_with_a_json_schema(s):
    schema = {"title": "Count", "type": "object", "properties": {"n": {"type": "integer"}}}
    await turns(s, ToolStrategy(schema), [("Count", {"n": 1})], [("Count", {"n": 2})])


@scenario
async def provider_strategy(s):
    first, second = '{"city": "Oslo", "wind": {"speed": 3}}', '{"city": "Rome"}'
    await turns(s, ProviderStrategy(Report), [look()], first, [look()], second)


@scenario
async def provider_strategy_with_a_mistake(s):
    chat = model("Take a coat.", '{"coat": true}')
    graph = create_agent(chat, response_format=ProviderStrategy(Advice), checkpointer=s.saver)
    await s.run(graph, "A coat?", raises=StructuredOutputValidationError)
    await s.run(graph, None)


if __name__ == "__main__":
    main()
