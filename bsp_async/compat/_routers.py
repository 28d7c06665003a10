"""LangGraph's routers as ours. A sync one runs on a thread, as there, unless it cannot block."""

from __future__ import annotations

from functools import partial
from typing import Any, cast

from langgraph._internal._runnable import RunnableCallable

from .._features.node_call import NodeCall
from .._state.patches import Write
from .._types.errors import InvalidRouteError
from .._types.runtime import CURRENT, Action
from .._types.topology import END, START
from ._nodes import Function
from ._values import SENDS, as_list, own_targets

# Their routers only look at the state.
_QUICK_MODULES = ("langchain.agents.", "langgraph.prebuilt.")


def is_slow(path: Any) -> bool | None:
    """None if it is to be timed: its own code is quick, but it calls the user's trace handlers."""
    if not str(getattr(getattr(path, "func", None), "__module__", None)).startswith(_QUICK_MODULES):
        return True
    return False if _takes_only_state(path) else None


def _takes_only_state(path: Any) -> bool:
    return type(path) is RunnableCallable and not (
        path.trace or path.afunc or path.func_accepts or path.kwargs or path.explode_args
    )


def router_action(branch: Any, name: str, label: str) -> Action:
    read = partial(_read_routes, branch.ends, label)
    if is_slow(branch.path) is not False:
        return Function(branch.path, name).as_action(read)
    choose = branch.path.func  # which never looks for a config, so none is made
    return Action(lambda state: read(cast(NodeCall, CURRENT.get()), choose(state), []), name, False)


def _read_routes(ends: Any, label: str, call: NodeCall, result: Any, sent: list[Write]) -> Any:
    program = call.attempt.step.run.program
    if type(result) is str:  # the usual answer, which the engine has the tasks ready for
        target = ends[result] if ends else result
        if type(target) is str and (target in program.nodes or target == END):
            return target
    chosen = as_list(result)
    if ends:
        chosen = [one if isinstance(one, SENDS) else ends[one] for one in chosen]
    if any(one is None or one == START for one in chosen):
        raise InvalidRouteError(f"{label} gave None or START. To end this branch, return END.")
    return own_targets(program, chosen, label)
