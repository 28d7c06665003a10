"""Every error and warning.

A message names the node, field and step, suggests the fix, and prints no state values. Each
error also derives from the builtin that a LangGraph program would catch in its place.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

from .released import keep_released_name


class GraphError(Exception):
    """Base of every error that bsp_async raises. A node's own exception is not wrapped in it."""


class InvalidGraphError(GraphError, ValueError):
    """The graph, as declared, cannot run."""


class InvalidArgumentError(GraphError, ValueError):
    """An option or config key has a value that makes no sense."""


class ArgumentTypeError(GraphError, TypeError):
    """An argument has the wrong type, is missing, or is not one that the call takes."""


class MissingActionError(ArgumentTypeError, RuntimeError):
    """`add_node` was given a name and no function."""


class InvalidUpdateError(GraphError):
    """An input or a node's result cannot be applied to the state."""


class StateValidationError(InvalidUpdateError, ValueError):
    """A value does not fit a pydantic schema. Also a `pydantic.ValidationError`."""


class ReducerTypeError(InvalidUpdateError, TypeError):
    """A write has a type that its field's reducer cannot merge."""


class InvalidRouteError(InvalidUpdateError, ValueError, KeyError):
    """A router, `goto` or `Send` names no node."""

    __str__ = Exception.__str__  # KeyError would print the message in quotes


class EmptyInputError(GraphError):
    """The input is `None` and there is no saved run to continue."""


class GraphRecursionError(GraphError, RecursionError):
    """The run used up its step budget with work left."""


class OutsideRunError(GraphError, RuntimeError):
    """A function that needs a running node was called elsewhere."""


class NodeCancelledError(GraphError):
    """A node ended in `CancelledError` although its run was not cancelled."""


class NodeTimeoutError(GraphError, TimeoutError):
    """One attempt of a node outlasted its timeout."""

    def __init__(
        self,
        node: str,
        kind: str,
        elapsed: float,
        run_timeout: float | None = None,
        idle_timeout: float | None = None,
        step: int | None = None,
    ) -> None:
        self.node, self.kind, self.elapsed, self.step = node, kind, elapsed, step
        self.run_timeout, self.idle_timeout = run_timeout, idle_timeout
        self.timeout = run_timeout if kind == "run" else idle_timeout
        super().__init__(
            f"Node {node!r} passed its {kind} timeout of {self.timeout:g} s in step {step}. "
            "Raise the timeout, or give the node a retry_policy or an error_handler."
        )

    def __reduce__(self) -> tuple[Any, ...]:
        limits = (self.run_timeout, self.idle_timeout)
        return type(self), (self.node, self.kind, self.elapsed, *limits, self.step), vars(self)


class StreamOverflowError(GraphError):
    """A node wrote to a full stream buffer from the event loop, where it cannot wait."""


class RunCancelledError(GraphError):
    """The run was cancelled by something other than the task that awaits it."""


class NoCheckpointerError(GraphError, ValueError, RuntimeError):
    """The call needs a saver, and the graph was compiled without one."""


class InvalidResumeError(GraphError, RuntimeError):
    """The thread has no open question that this answer fits."""


class InterruptTimeoutError(GraphError, TimeoutError):
    """An `interrupt()` with no default got no answer before its deadline."""

    is_retryable = False  # another attempt would meet the same expiry


class ThreadBusyError(GraphError):
    """Another run holds the thread, or sleeps on it."""


class QueueFullError(GraphError):
    """The store has as many waiting runs of this graph, or signals to this thread, as it may."""


class LeaseLostError(GraphError):
    """Another run took the thread over, so this one may no longer write to it."""


class CheckpointError(GraphError):
    """The store failed, or holds something that this version or this graph cannot use."""


class SerializationError(CheckpointError, TypeError):
    """A value cannot be saved exactly, or saved bytes cannot be read."""


class NotSupportedError(GraphError, NotImplementedError):
    """A LangGraph feature that bsp_async does not offer."""


class MixedEnginesError(NotSupportedError):
    """A node used LangGraph's engine in a way that would lose or repeat work. No retry mends it."""


class GraphWarning(UserWarning):
    """Base of every warning. `compile(strict=True)` raises them."""


class UnevenJoinWarning(GraphWarning):
    """Parallel paths of unequal length meet at a node, which may not run once in each lap."""


class UnfinishedJoinWarning(GraphWarning):
    """A run ended while a list edge was still waiting for some of its sources."""


class UnknownKeyWarning(GraphWarning):
    """An input or a patch has a key that is not a state field."""


class StateMutationWarning(GraphWarning):
    """A node changed its state in place and did not return the change."""


class BlockedLoopWarning(GraphWarning):
    """An async node kept the event loop from running anything else."""


def nearest(name: object, valid: Iterable[object]) -> str:
    """A sentence that offers the closest valid name, or else lists the valid ones."""
    from difflib import get_close_matches

    by_text = {str(option): option for option in valid}
    constant = str(name).upper()
    if constant in ("START", "END") and f"__{constant.lower()}__" in by_text:
        return f"Use the constant {constant}, imported from bsp_async."
    if close := get_close_matches(str(name), by_text, n=1, cutoff=0.5):
        return f"Did you mean {by_text[close[0]]!r}?"
    return f"Choose from {listed(list(by_text.values()), 'or')}." if by_text else "There are none."


IN_AN_EXTRA = "It comes with bsp-async's"  # by which the command line knows these errors


def needs_extra(who: str, package: str, extra: str) -> str:
    """The project is not on PyPI, so each command says where it is."""
    return (
        f"{who} needs {package}. {IN_AN_EXTRA} `{extra}` extra. With this environment's pip, run "
        f"pip install '.[{extra}]' in a clone, or pip install 'bsp-async[{extra}] @ git+URL'."
    )


def listed(names: Sequence[object], word: str = "and", most: int = 8) -> str:
    """`'a', 'b' and 'c'`, cut short when there are many."""
    shown = [repr(name) for name in names[:most]]
    if len(names) > most:
        shown.append(f"{len(names) - most} more")
    return f"{', '.join(shown[:-1])} {word} {shown[-1]}" if len(shown) > 1 else "".join(shown)


keep_released_name(__name__, "bsp_async._errors")
