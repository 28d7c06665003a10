"""The methods of a compiled graph that read and edit its threads."""

from __future__ import annotations

from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from typing import Any

from .._types.control import Signal, StateSnapshot, StateUpdate
from .arguments import own, own_each, owning
from .config import Config
from .definition import Defined
from .sync import read_in_sync, wait_for


def _own_updates(supersteps: Any) -> Any:
    def own_update(update: Any) -> Any:
        is_update = isinstance(update, tuple) and update
        return (own_each(update[0]), *update[1:]) if is_update else update

    def own_step(step: Any) -> Any:
        return own_each(step, own_update) if type(step) in (list, tuple) else step

    return own_each(supersteps, own_step)


class ThreadMethods(Defined):
    @owning(config=own)
    async def aget_state(self, config: Config, *, subgraphs: bool = False) -> StateSnapshot:
        """The thread at its newest checkpoint, or at the config's `checkpoint_id`."""
        from .history import Thread

        return await Thread(self._definition, config).state(subgraphs=subgraphs)

    def get_state(self, config: Config, *, subgraphs: bool = False) -> StateSnapshot:
        return wait_for(lambda: self.aget_state(config, subgraphs=subgraphs))

    def aget_state_history(
        self,
        config: Config,
        *,
        filter: Mapping[str, Any] | None = None,
        before: Config | None = None,
        limit: int | None = None,
    ) -> AsyncIterator[StateSnapshot]:
        """Every checkpoint of every branch, newest first. `filter` matches their metadata."""
        from .history import Thread

        return Thread(self._definition, config).history(filter, before, limit)

    def get_state_history(
        self,
        config: Config,
        *,
        filter: Mapping[str, Any] | None = None,
        before: Config | None = None,
        limit: int | None = None,
    ) -> Iterator[StateSnapshot]:
        return read_in_sync(
            self.aget_state_history(config, filter=filter, before=before, limit=limit)
        )

    @owning(config=own, values=own_each)
    async def aupdate_state(
        self, config: Config, values: Any, as_node: str | None = None, task_id: str | None = None
    ) -> dict[str, Any]:
        """Write `values` as if `as_node` had returned them. Returns the new checkpoint's config."""
        from .editing import edit
        from .history import Thread

        return await edit(
            Thread(self._definition, config), [[StateUpdate(values, as_node, task_id)]]
        )

    def update_state(
        self, config: Config, values: Any, as_node: str | None = None, task_id: str | None = None
    ) -> dict[str, Any]:
        return wait_for(lambda: self.aupdate_state(config, values, as_node, task_id))

    @owning(config=own, supersteps=_own_updates)
    async def abulk_update_state(
        self, config: Config, supersteps: Sequence[Sequence[StateUpdate]]
    ) -> dict[str, Any]:
        """Write a checkpoint for each list of updates, or none. Returns the last one's config."""
        from .editing import edit, read_supersteps
        from .history import Thread

        return await edit(Thread(self._definition, config), read_supersteps(supersteps))

    def bulk_update_state(
        self, config: Config, supersteps: Sequence[Sequence[StateUpdate]]
    ) -> dict[str, Any]:
        return wait_for(lambda: self.abulk_update_state(config, supersteps))

    @owning(config=own, patch=own)
    async def asignal(self, config: Config, patch: Any, *, key: str | None = None) -> str:
        """Save a patch for the thread's next barrier, or its next run, and return the signal's id.

        A `key` that the thread was sent before makes no second signal.
        """
        from .queueing import Inbox

        return await Inbox(self._definition, config, "A signal").add_signal(patch, key)

    def signal(self, config: Config, patch: Any, *, key: str | None = None) -> str:
        return wait_for(lambda: self.asignal(config, patch, key=key))

    @owning(config=own)
    async def aget_signals(self, config: Config) -> list[Signal]:
        """The thread's signals that still wait or were set aside, oldest first."""
        from .queueing import Inbox

        return await Inbox(self._definition, config, "A signal").signals()

    def get_signals(self, config: Config) -> list[Signal]:
        return wait_for(lambda: self.aget_signals(config))
