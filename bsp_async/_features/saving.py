"""All that other features may know of a run that is saved. `_journal` implements it."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Collection, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from .._engine.outcome import Outcome
from .._engine.program import Program
from .._engine.run import Hook, RunState, Step
from .._types.control import Interrupt

if TYPE_CHECKING:
    from ..checkpoint._codec.codec import Codec


class Resumption(NamedTuple):
    """The unfinished step that a run goes on with. The dicts are by task key."""

    step_index: int
    results: Mapping[str, Outcome]  # of the tasks that finished in an earlier run
    parked: Mapping[str, tuple[Interrupt, ...]]  # the questions of tasks that got no answer
    # The nodes of the last step, if the run ended before its breakpoints were looked at.
    breakpoints_due_after: Sequence[str] | None
    is_held: bool  # at a breakpoint that nobody has passed
    # In a recovery: the call's own `interrupt_before` and `interrupt_after`, and the earlier tries.
    call_breakpoints: Sequence[Sequence[str]] = ()
    recovered: tuple[Mapping[str, bool], int] | None = None


class Saving(Hook):
    resumed: Resumption | None = None  # from when it opens until that step commits
    announced: Sequence[dict[str, Any]] = ()  # the last barrier's checkpoints, as stream chunks
    signalled: Collection[str] = ()  # the fields that signals wrote at that barrier

    @property
    @abstractmethod
    def checkpoint_id(self) -> str | None:
        """Of the checkpoint that the run stands on."""

    @abstractmethod
    def now(self, what: str) -> float:
        """The store's time, for a timer. `what` names that if the store keeps none."""

    @abstractmethod
    def identify(self, value: Any, what: str, *, sorts_sets: bool = False) -> bytes:
        """Bytes by which to know the value again, after a deploy too. `what` names it in errors."""

    @abstractmethod
    def codec_for(self, program: Program, classes: tuple[type, ...]) -> Codec:
        """For the values of that graph, which may also be of these classes."""

    @abstractmethod
    def save_effect(self, name: str, result: Any, what: str) -> None:
        """Queue an entry of the `ReplayLog`. Callable from any thread."""

    @abstractmethod
    def erase_answer(self, question_id: str, why: Exception) -> None: ...

    @abstractmethod
    def reopen(self, question_id: str) -> None:
        """Its task failed right after taking the answer, so it may be given another."""

    @abstractmethod
    def note_cancel(self) -> bool:
        """Put a cancellation on record now, since the nodes' cleanup may outlast the process.

        False if it is too late: the thread has been left to recovery.
        """

    @abstractmethod
    async def flush(self) -> None:
        """Wait until all that is queued has been written."""


class EditingAt(Hook):
    """On the run of an `update_state`, whose routers may ask where they are."""

    def __init__(self, checkpoint_id: str | None) -> None:
        self.checkpoint_id = checkpoint_id


class OtherSaversApart(Hook):
    """On a run whose nodes may name its thread_id to a graph with another saver: a run apart."""


def saving_of(run: RunState) -> Saving | None:
    return run.find(Saving)  # type: ignore[type-abstract]


def resumption_of(step: Step) -> Resumption | None:
    """None unless an earlier run left this step unfinished."""
    saving = saving_of(step.run)
    resumed = saving and saving.resumed
    return resumed if resumed and resumed.step_index == step.index else None


def checkpoint_id_of(run: RunState) -> str | None:
    found = saving_of(run) or run.find(EditingAt)
    return None if found is None else found.checkpoint_id
