"""An asyncio-native Bulk-Synchronous-Parallel runtime for stateful graphs."""

import sys as _sys
from typing import TYPE_CHECKING as _TYPE_CHECKING

from ._graph.build.builder import StateGraph
from ._graph.compiled import CompiledStateGraph
from ._graph.stream import AsyncStream
from ._runner import (
    ReplayGapError,
    Run,
    RunEvent,
    Runner,
    RunnerClosedError,
    RunnerFullError,
    RunStoppedError,
)
from ._state.messages import REMOVE_ALL_MESSAGES, MessagesState, add_messages
from ._types.control import (
    Command,
    GraphOutput,
    Interrupt,
    NodeError,
    Overwrite,
    PregelTask,
    Send,
    StateSnapshot,
)
from ._types.errors import (
    ArgumentTypeError,
    BlockedLoopWarning,
    CheckpointError,
    EmptyInputError,
    GraphError,
    GraphRecursionError,
    GraphWarning,
    InvalidArgumentError,
    InvalidGraphError,
    InvalidResumeError,
    InvalidRouteError,
    InvalidUpdateError,
    LeaseLostError,
    MissingActionError,
    NoCheckpointerError,
    NodeCancelledError,
    NodeTimeoutError,
    NotSupportedError,
    OutsideRunError,
    ReducerTypeError,
    RunCancelledError,
    SerializationError,
    StateMutationWarning,
    StateValidationError,
    StreamOverflowError,
    ThreadBusyError,
    UnevenJoinWarning,
    UnfinishedJoinWarning,
    UnknownKeyWarning,
)
from ._types.not_offered import missing_name as _missing_name
from ._types.policies import HedgePolicy, Quorum, RetryPolicy, TimeoutPolicy
from ._types.runtime import (
    ExecutionInfo,
    IsLastStep,
    RemainingSteps,
    Runtime,
    StreamWriter,
    get_config,
    get_runtime,
    get_stream_writer,
    interrupt,
)
from ._types.topology import END, START

__all__ = [
    "END",
    "REMOVE_ALL_MESSAGES",
    "START",
    "ArgumentTypeError",
    "AsyncStream",
    "BlockedLoopWarning",
    "CheckpointError",
    "Command",
    "CompiledStateGraph",
    "EmptyInputError",
    "ExecutionInfo",
    "GraphError",
    "GraphOutput",
    "GraphRecursionError",
    "GraphWarning",
    "HedgePolicy",
    "Interrupt",
    "InvalidArgumentError",
    "InvalidGraphError",
    "InvalidResumeError",
    "InvalidRouteError",
    "InvalidUpdateError",
    "IsLastStep",
    "LeaseLostError",
    "MessagesState",
    "MissingActionError",
    "NoCheckpointerError",
    "NodeCancelledError",
    "NodeError",
    "NodeTimeoutError",
    "NotSupportedError",
    "OutsideRunError",
    "Overwrite",
    "PregelTask",
    "Quorum",
    "ReducerTypeError",
    "RemainingSteps",
    "ReplayGapError",
    "RetryPolicy",
    "Run",
    "RunCancelledError",
    "RunEvent",
    "RunStoppedError",
    "Runner",
    "RunnerClosedError",
    "RunnerFullError",
    "Runtime",
    "Send",
    "SerializationError",
    "StateGraph",
    "StateMutationWarning",
    "StateSnapshot",
    "StateValidationError",
    "StreamOverflowError",
    "StreamWriter",
    "ThreadBusyError",
    "TimeoutPolicy",
    "UnevenJoinWarning",
    "UnfinishedJoinWarning",
    "UnknownKeyWarning",
    "add_messages",
    "get_config",
    "get_runtime",
    "get_stream_writer",
    "interrupt",
]

# A pickle names a class by its module, and 0.1.0 had its public classes in these.
for _name in ("control", "errors", "policies", "runtime"):
    _sys.modules[f"{__name__}._{_name}"] = _sys.modules[f"{__name__}._types.{_name}"]

if not _TYPE_CHECKING:  # or a type checker would accept any name

    def __getattr__(name: str) -> object:
        raise _missing_name(__name__, name)
