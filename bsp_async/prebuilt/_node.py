"""The node that runs the tools that a model has called."""

from __future__ import annotations

import inspect
import json
import sys
from collections.abc import Callable, Iterable
from dataclasses import is_dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

from .._engine.execute.call import Call
from .._engine.run import digest
from .._features.subtasks.calls import Part
from .._graph.sync import wait_for
from .._state.isolation import is_model
from .._state.views import View
from .._types.control import MISSING, ParentCommand
from .._types.errors import ArgumentTypeError, InvalidGraphError, NotSupportedError, nearest
from .._types.runtime import CURRENT, Runtime
from ._conversation import (
    ToolCall,
    answer,
    is_tool_call,
    last_reply,
    messages_in,
    read,
    read_call,
)
from ._errors import ErrorPolicy, bad_arguments
from ._injection import Surroundings, injected_values
from ._results import checked, joined
from ._running import run_calls
from ._tools import Function, Tool

_OPTIONS = ("name", "tags", "handle_tool_errors", "messages_key")


class ToolNode:
    """Runs the tool calls of the model's last message in parallel, and gives their answers.

    By default only bad arguments and unknown tools go back to the model, and a tool's own error
    is raised. `handle_tool_errors` changes that. See docs/tools.md.
    """

    def __init__(
        self,
        tools: Iterable[Any],
        *,
        name: str = "tools",
        tags: list[str] | None = None,
        handle_tool_errors: Any = MISSING,
        messages_key: str = "messages",
        **refused: Any,
    ) -> None:
        _refuse(refused)
        if not isinstance(tools, Iterable) or hasattr(tools, "invoke"):
            raise ArgumentTypeError("ToolNode takes a list of tools: ToolNode([search]).")
        self.name, self.tags, self.messages_key = name, tags, messages_key
        self._errors = ErrorPolicy(handle_tool_errors)
        self._tools: dict[str, Tool] = {}
        for tool in map(_read_tool, tools):
            called = getattr(tool.source, "name", None) or tool.source.__name__
            self._tools[called] = tool
        self.tools_by_name = {called: tool.source for called, tool in self._tools.items()}

    def invoke(self, input: Any, config: Any = None, *, runtime: Runtime[Any] | None = None) -> Any:
        """`ainvoke`, for sync code."""
        return wait_for(partial(self.ainvoke, input, config, runtime=runtime))

    async def ainvoke(
        self, input: Any, config: Any = None, *, runtime: Runtime[Any] | None = None
    ) -> Any:
        """Run the calls in a state, a list of messages or a list of tool calls.

        Outside a graph, `runtime=Runtime(context=..., store=...)` gives the tools those two.
        """
        key, reader = self.messages_key, f"ToolNode {self.name!r}"
        listed = input if isinstance(input, list) else [input]
        if is_bare := bool(listed) and all(map(is_tool_call, listed)):
            state, as_dicts = _graph_state(), "function" in listed[0] or not _has_langchain()
            if (conversation := read(state, key)) and isinstance(conversation, list):
                as_dicts = isinstance(conversation[-1], dict)
        else:
            reply = last_reply(messages_in(input, key, reader), reader)
            listed, as_dicts = read(reply, "tool_calls") or [], isinstance(reply, dict)
            state = {key: input} if isinstance(input, list) else input

        running = CURRENT.get()
        runtime = runtime or (Runtime() if running is None else running.runtime)
        config, tools = _full_config(config), list(self.tools_by_name.values())
        calls, parts = [read_call(item, reader) for item in listed], []
        for call in calls:
            given = Surroundings(call.id, state, self._config_for(call, config), runtime, tools)
            # A call that is edited during a pause is another call, and runs anew.
            identity = digest(json.dumps(call, sort_keys=True, default=repr), 16)
            parts.append(Part(call.name, identity, self._work(call, given)))
        items = [item for result in await run_calls(parts) for item in result]
        as_list = isinstance(input, list) and not is_bare
        return joined(calls, items, key, as_dicts=as_dicts, as_list=as_list)

    def _config_for(self, call: ToolCall, config: dict[str, Any]) -> dict[str, Any]:
        tags = [*config.get("tags", ()), *(self.tags or ())]
        metadata = {**config.get("metadata", {}), "lc_tool_call_id": call.id}
        return {**config, "tags": tags, "metadata": metadata}

    def _work(self, call: ToolCall, given: Surroundings) -> Callable[[], Any]:
        """A function that makes the call. It is async if the tool is."""
        if (source := self.tools_by_name.get(call.name)) is None:
            names = ", ".join(self.tools_by_name)
            text = f"Error: {call.name} is not a valid tool, try one of [{names}]."
            return lambda: [answer(call, text, is_error=True)]
        known = self._tools.get(call.name)
        # Programs add to `tools_by_name` later, and tests replace what is in it.
        tool = known if known and known.source is source else _read_tool(source)

        def start() -> Any:
            if not isinstance(call.args, dict):
                raise bad_arguments(call.name, call.args, ["They must be a JSON object."])
            injected = injected_values(call.name, tool.injections, given)
            return tool.call(call, injected, given.config)

        def work() -> Any:
            try:
                return checked(call, start(), self.messages_key)
            except (Exception, ParentCommand) as error:
                return self._instead_of(error, call)

        async def work_async() -> Any:
            try:
                return checked(call, await start(), self.messages_key)
            except (Exception, ParentCommand) as error:
                return self._instead_of(error, call)

        return work_async if tool.is_async else work

    def _instead_of(self, error: Exception | ParentCommand, call: ToolCall) -> list[Any]:
        if isinstance(error, ParentCommand):  # from a graph that the tool called, and so for ours
            return error.commands
        if not self._errors.handles(error):
            raise error
        return [answer(call, self._errors.describe(error), is_error=True)]

    if not TYPE_CHECKING:  # or a type checker would accept any attribute

        def __getattr__(self, name):
            if name not in ("with_config", "with_fallbacks", "with_retry"):
                return object.__getattribute__(self, name)
            from langchain_core.runnables import RunnableLambda

            return getattr(RunnableLambda(self.invoke, self.ainvoke, self.name), name)


def _refuse(options: dict[str, Any]) -> None:
    for option, value in options.items():
        if option not in ("wrap_tool_call", "awrap_tool_call"):
            raise ArgumentTypeError(
                f"ToolNode has no option {option!r}. {nearest(option, _OPTIONS)}"
            )
        if value is not None:
            raise NotSupportedError(
                f"bsp_async does not offer ToolNode({option}=...). Wrap the tool's function, or "
                "call the ToolNode from a node of your own."
            )


def _has_langchain() -> bool:
    return sys.modules.get("langchain_core") is not None


def _is_record_class(given: Any) -> bool:
    """As a model is given to fill in. The tool makes an instance, and answers with its text."""
    return isinstance(given, type) and (is_model(given) or is_dataclass(given))


def _read_tool(given: Any) -> Tool:
    is_function = inspect.isfunction(given) or inspect.ismethod(given)
    if _has_langchain():
        from langchain_core.tools import BaseTool

        from ._langchain_tools import LangChainTool, from_function

        if isinstance(given, BaseTool):
            return LangChainTool(given)
        if is_function or (_is_record_class(given) and not issubclass(given, BaseTool)):
            return LangChainTool(from_function(given))
    elif is_function:
        return Function(given)
    raise InvalidGraphError(
        f"ToolNode got a {type(given).__name__}, which it cannot run. Give it functions or "
        "LangChain tools. A tool that the model's provider runs is given only to the model."
    )


def _graph_state() -> Any:
    """For calls that came in a `Send`, in place of the state."""
    if not isinstance(call := CURRENT.get(), Call):
        return None
    step, program = call.attempt.step, call.attempt.step.run.program
    view = View(program.channels.state, program.channels, deep=program.strict)
    return view.copy_for_node(step.values, step.remaining, call.attempt.task.node.label)[0]


def _full_config(given: Any) -> dict[str, Any]:
    """The caller's config, over that of the node or runnable that it is in."""
    if (module := sys.modules.get("langchain_core.runnables.config")) is not None:
        config = module.ensure_config(given)
    else:
        config = {**(running.config if (running := CURRENT.get()) else {}), **(given or {})}
    return {key: value for key, value in config.items() if key not in ("run_id", "run_name")}
