"""The values that nodes return to steer a run, and that a run returns to its caller."""

from __future__ import annotations

import sys
import warnings
from collections.abc import Sequence
from dataclasses import FrozenInstanceError, dataclass, field, fields
from datetime import timedelta
from types import FrameType
from typing import Any, ClassVar, Final, Generic, Literal, NamedTuple, TypeVar

from .errors import MixedEnginesError
from .policies import TimeoutPolicy
from .released import keep_released_name
from .runtime import CURRENT

Target = TypeVar("Target")
Value = TypeVar("Value")

Status = Literal[
    "running", "interrupted", "failed", "cancelled", "stopped", "done", "sleeping", "queued"
]

INTERRUPT: Final = "__interrupt__"


class _Missing:
    def __repr__(self) -> str:
        return "<not given>"

    def __reduce__(self) -> str:
        return "MISSING"


MISSING: Final[Any] = _Missing()  # for places where None is a real value


@dataclass(slots=True)
class Send:
    """Run `node` in the next step with `arg` as its whole input."""

    node: str
    arg: Any
    timeout: float | timedelta | TimeoutPolicy | None = field(default=None, kw_only=True)

    def __hash__(self) -> int:
        return hash((self.node, self.arg))


@dataclass(frozen=True, kw_only=True, slots=True)
class Command(Generic[Target]):
    """A patch and a route in one. As a run's input it also answers a pause."""

    PARENT: ClassVar[Literal["__parent__"]] = "__parent__"

    graph: str | None = None
    update: Any = None
    resume: Any = MISSING
    goto: str | Send | Sequence[str | Send] = ()

    def __repr__(self) -> str:
        _refuse_as_tool_output(sys._getframe(1))  # noqa: SLF001
        shown = ", ".join(f"{one.name}={getattr(self, one.name)!r}" for one in fields(self))
        return f"{type(self).__qualname__}({shown})"


def _refuse_edit(command: Command[Any], name: str, value: Any) -> None:
    raise FrozenInstanceError(f"cannot assign to field {name!r}")


# A frozen dataclass with slots raises TypeError for a name that is no field. `Command[X](...)`
# tries to set one, and lets only an AttributeError by.
Command.__setattr__ = _refuse_edit  # type: ignore[assignment,method-assign]


def _refuse_as_tool_output(reader: FrameType) -> None:
    """LangChain makes text of a result whose class it does not know, and tells nobody else."""
    where = reader.f_globals.get("__name__"), reader.f_code.co_name
    if where == ("langchain_core.tools.base", "_stringify"):
        error = MixedEnginesError(
            "A tool returned bsp_async's Command where LangChain would turn it into the text of a "
            "tool message. Run the tool with bsp_async's ToolNode. For create_agent, LangGraph's "
            "ToolNode or the tool's own invoke(), import Command from langgraph.types."
        )
        if (running := CURRENT.get()) is not None:
            running.fail_at_end(error)  # or a tool's error handler would hand it to the model
        raise error


@dataclass(slots=True)
class Overwrite:
    """Replace a field's value, past its reducer and the step's other writes to it."""

    value: Any
    _is_edit: bool = field(default=False, kw_only=True, repr=False, compare=False)


def as_edit(value: Any) -> Overwrite:
    """For a field that a node changed in place and returned. Other writes go on top of it."""
    return Overwrite(value, _is_edit=True)


def is_edit(write: Any) -> bool:
    return type(write) is Overwrite and write._is_edit  # noqa: SLF001


@dataclass(frozen=True, slots=True)
class Interrupt:
    """A question that a paused run is waiting on."""

    value: Any
    id: str = ""
    response_schema: dict[str, Any] | None = None


def as_dict(question: Interrupt) -> dict[str, Any]:
    return {"id": question.id, "value": question.value, "response_schema": question.response_schema}


@dataclass(frozen=True, slots=True)
class NodeError:
    """What an error handler is told: which node failed, and how."""

    node: str
    error: Exception


@dataclass(frozen=True, slots=True)
class GraphOutput(Generic[Value]):
    """What `invoke(..., version="v2")` returns."""

    value: Value
    interrupts: tuple[Interrupt, ...] = ()

    def __getitem__(self, key: str) -> Any:
        return self._as_v1()[key]

    def __contains__(self, key: str) -> bool:
        return key in self._as_v1()

    def _as_v1(self) -> dict[str, Any]:
        text = "Read a GraphOutput through .value and .interrupts, not by key."
        warnings.warn(text, DeprecationWarning, stacklevel=3)
        fields = self.value if isinstance(self.value, dict) else getattr(self.value, "__dict__", {})
        return {**fields, INTERRUPT: self.interrupts} if self.interrupts else fields


class PregelTask(NamedTuple):
    """One task of the step that follows a checkpoint."""

    id: str
    name: str
    path: tuple[Any, ...]
    error: str | None = None
    interrupts: tuple[Interrupt, ...] = ()
    state: Any = None
    result: Any = None


class StateUpdate(NamedTuple):
    """One write of a `bulk_update_state`. The fields are `update_state`'s arguments."""

    values: Any
    as_node: str | None = None
    task_id: str | None = None


class StateSnapshot(NamedTuple):
    """A thread at one checkpoint."""

    values: Any
    next: tuple[str, ...]
    config: dict[str, Any]
    metadata: dict[str, Any] | None
    created_at: str | None
    parent_config: dict[str, Any] | None
    tasks: tuple[PregelTask, ...]
    interrupts: tuple[Interrupt, ...]
    status: Status | None = None


class ControlFlow(BaseException):
    """Not an error. It rises through user code, where `except Exception` must not stop it."""


class Pause(ControlFlow):
    """The run waits for answers. A breakpoint has no interrupts."""

    def __init__(self, interrupts: tuple[Interrupt, ...] = ()) -> None:
        super().__init__(interrupts)
        self.interrupts = interrupts


class ParentCommand(ControlFlow):
    """A `Command.PARENT` on its way to the node that runs the child graph."""

    def __init__(self, commands: list[Command[Any]]) -> None:
        super().__init__(commands)
        self.commands = commands


class BadAnswer(ControlFlow):
    """An answer failed its `response_schema`. The caller gets `error`; the question stays open."""

    def __init__(self, error: Exception) -> None:
        super().__init__(error)
        self.error = error


class Stop(ControlFlow):
    """The run was asked to stop at a barrier, and has work left."""


keep_released_name(__name__, "bsp_async._control")
