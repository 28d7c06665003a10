"""An asyncio-native Bulk-Synchronous-Parallel runtime for stateful graphs."""

from typing import TYPE_CHECKING as _TYPE_CHECKING

from ._control import (
    Command,
    GraphOutput,
    Interrupt,
    NodeError,
    Overwrite,
    PregelTask,
    Send,
    StateSnapshot,
)
from ._errors import (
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
from ._graph.builder import StateGraph
from ._graph.compiled import CompiledStateGraph
from ._graph.driver import AsyncStream
from ._messages import REMOVE_ALL_MESSAGES, MessagesState, add_messages
from ._not_offered import missing_name as _missing_name
from ._policies import HedgePolicy, Quorum, RetryPolicy, TimeoutPolicy
from ._runtime import (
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
from ._topology import END, START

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
    "RetryPolicy",
    "RunCancelledError",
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

if not _TYPE_CHECKING:  # or a type checker would accept any name

    def __getattr__(name: str) -> object:
        raise _missing_name(__name__, name)
