"""Calls a LangChain tool through its own `invoke`, so that its callbacks and options all hold."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import wraps
from typing import Any

from langchain_core.messages.tool import ToolOutputMixin
from langchain_core.tools import BaseTool, StructuredTool
from langchain_core.tools.base import get_all_basemodel_annotations

from .._types.control import Command
from .._types.errors import InvalidGraphError
from ._conversation import ToolCall
from ._errors import bad_arguments
from ._injection import injection_for, injections_of
from ._tools import problems_in

_ASYNC = ("_arun", "arun", "ainvoke")  # without one of its own, a tool only borrows a thread


class _ToolCommand(Command[Any], ToolOutputMixin):
    """LangChain turns what a tool returns into text, unless it has this second base."""


def from_function(fn: Callable[..., Any]) -> BaseTool:
    slot = "coroutine" if inspect.iscoroutinefunction(fn) else "func"
    options: dict[str, Any] = {slot: fn, "description": inspect.getdoc(fn) or fn.__name__}
    return StructuredTool.from_function(**options)


class LangChainTool:
    def __init__(self, tool: Any) -> None:
        self.source = tool
        run, arun, kind = tool._run, tool._arun, type(tool)  # noqa: SLF001 (what a subclass writes)
        if hasattr(tool, "coroutine"):  # it was made from functions
            self.is_async = tool.coroutine is not None
            self.injections = injections_of(tool.coroutine or tool.func)
        else:
            self.is_async = any(getattr(kind, n) is not getattr(BaseTool, n) for n in _ASYNC)
            self.injections = injections_of(run) | injections_of(arun)
        self._hidden: set[str] = set()  # every name under which a model could fill those
        self._schema: Any = tool.args_schema if isinstance(tool.args_schema, type) else None
        for name, annotation, is_required, alias in _fields_of(self._schema):
            if injection := injection_for(name, annotation, is_required=is_required):
                self.injections.setdefault(name, injection)
            if name in self.injections:
                self._hidden.update(_first_keys(alias))
        self._hidden.update(self.injections)
        self._methods = _keeping_commands(run, arun)

    def call(self, call: ToolCall, injected: dict[str, Any], config: dict[str, Any]) -> Any:
        args = {n: value for n, value in call.args.items() if n not in self._hidden} | injected
        request = {"type": "tool_call", "id": call.id, "name": call.name, "args": args}
        # The user's object is left as it is. The copy's two methods call the original's.
        tool = self.source.model_copy()
        vars(tool).update(self._methods)

        async def call_async() -> Any:
            with self._explaining(call, args):
                return _recast(await tool.ainvoke(request, config), Command)

        if self.is_async:
            return call_async()
        with self._explaining(call, args):
            return _recast(tool.invoke(request, config), Command)

    @contextmanager
    def _explaining(self, call: ToolCall, args: dict[str, Any]) -> Iterator[None]:
        """Tells whose fault a validation error is: the model's, the graph's or the tool's own."""
        try:
            yield
        except ValueError as error:
            if not _is_from_pydantic(error) or (refusal := self._refusal(args)) is None:
                raise
            for problem in refusal.errors():
                if problem["loc"] and problem["loc"][0] in self._hidden:
                    raise InvalidGraphError(
                        f"Tool {call.name!r} refuses what the graph gives its argument "
                        f"{problem['loc'][0]!r}: {problem['msg']}. Correct its annotation."
                    ) from None
            raise bad_arguments(call.name, call.args, problems_in(refusal)) from None

    def _refusal(self, args: dict[str, Any]) -> Any:
        try:
            if self._schema is not None:
                (getattr(self._schema, "model_validate", None) or self._schema.parse_obj)(args)
        except ValueError as error:
            return error
        return None


def _is_from_pydantic(error: Exception) -> bool:
    return type(error).__name__ == "ValidationError" and hasattr(error, "errors")  # v1 or v2


def _fields_of(schema: Any) -> Iterator[tuple[str, Any, bool, Any]]:
    """Each field's name and annotation, whether it is required, and its alias."""
    if hasattr(schema, "model_fields"):
        schema.model_rebuild(raise_errors=False)  # if it names a class that was defined after it
        for name, field in schema.model_fields.items():
            yield name, field.rebuild_annotation(), field.is_required(), field.validation_alias
    elif schema is not None:  # pydantic 1
        for name, annotation in get_all_basemodel_annotations(schema).items():
            yield name, annotation, schema.__fields__[name].required, schema.__fields__[name].alias


def _first_keys(alias: Any) -> Iterator[Any]:
    for choice in getattr(alias, "choices", [alias]):
        yield getattr(choice, "path", [choice])[0]


def _keeping_commands(run: Callable[..., Any], arun: Callable[..., Any]) -> dict[str, Any]:
    @wraps(run)
    def _run(*args: Any, **kwargs: Any) -> Any:
        return _recast(run(*args, **kwargs), _ToolCommand)

    @wraps(arun)
    async def _arun(*args: Any, **kwargs: Any) -> Any:
        return _recast(await arun(*args, **kwargs), _ToolCommand)

    return {"_run": _run, "_arun": _arun}


def _recast(value: Any, kind: type[Command[Any]]) -> Any:
    """Makes a `kind` of a Command, also in a list or beside an artifact."""
    if isinstance(value, Command):
        return kind(graph=value.graph, update=value.update, resume=value.resume, goto=value.goto)
    if type(value) in (list, tuple) and any(isinstance(item, Command) for item in value):
        return type(value)(_recast(item, kind) for item in value)
    return value
