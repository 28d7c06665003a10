"""For programs, the switch stays on. Tests turn it off again, since others need LangGraph."""

import asyncio
import inspect
import operator
from functools import wraps
from importlib import import_module
from importlib.metadata import version
from typing import Annotated, TypedDict

import pytest
from langchain_core.language_models import GenericFakeChatModel
from langchain_core.messages import AIMessage
from packaging.version import Version

from benchmarks.differential.engines import switched_on

T = {"configurable": {"thread_id": "t"}}


class Log(TypedDict, total=False):
    log: Annotated[list, operator.add]
    x: int


class _Lacking:
    """Skips the test that uses it."""

    def __init__(self, name):
        self.reason = f"this release of LangGraph has no {name}"

    def __call__(self, *args, **kwargs):
        pytest.skip(self.reason)

    __mro_entries__ = __call__


def recent(path):
    """A name under `langgraph` that an early release may lack, such as "types.Overwrite"."""
    module, _, name = path.rpartition(".")
    try:
        return getattr(import_module(f"langgraph.{module}"), name)
    except (ImportError, AttributeError):
        return _Lacking(path)


def has(path):
    return not isinstance(recent(path), _Lacking)


def needs(path):
    """Marks a test of a feature that came with that name."""
    return pytest.mark.skipif(not has(path), reason=_Lacking(path).reason)


differs_in_early_releases = pytest.mark.xfail(
    Version(version("langgraph")) < Version("1.2.25"),
    reason="LangGraph changed this, and the switch does what its newest release does",
)


def same_on_both(program):
    """Makes a test of a LangGraph program, which must return the same with the switch on."""

    def result(**given):
        found = program(**given)
        return asyncio.run(found) if inspect.iscoroutine(found) else found

    def test(**given):
        expected = result(**given)
        assert expected, "the program shows nothing"
        with switched_on():
            assert result(**given) == expected

    test = wraps(program)(test)
    test.__signature__ = inspect.signature(program)
    del test.__wrapped__
    return test


def raised(call, *args, **kwargs):
    """The name of the error, or else the result."""
    try:
        return call(*args, **kwargs)
    except Exception as error:
        return type(error).__name__


class Scripted(GenericFakeChatModel):
    disable_streaming: bool | str = "tool_calling"

    def bind_tools(self, tools, **options):
        return self.bind(tools=[getattr(tool, "name", "tool") for tool in tools])


def scripted(*replies):
    """A chat model. A reply is a text, or a list of (tool, arguments)."""

    def message(place, reply):
        if isinstance(reply, str):
            return AIMessage(reply)
        calls = [{"id": f"{place}.{n}", "name": t, "args": a} for n, (t, a) in enumerate(reply)]
        return AIMessage("", tool_calls=calls)

    return Scripted(messages=iter([message(*pair) for pair in enumerate(replies)]))


def said(result):
    return [(message.type, message.text) for message in result["messages"]]
