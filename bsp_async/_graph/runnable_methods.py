"""The methods that make a compiled graph one of LangChain's runnables.

A graph cannot derive from `Runnable`, which would import LangChain. It registers as a virtual
subclass instead, and borrows the helpers from that class, which ask only for its public methods.
"""

from __future__ import annotations

import sys
from collections.abc import AsyncGenerator, Callable, Sequence
from typing import TYPE_CHECKING, Any

from .._langchain.extra import runnable_class
from .._types.errors import NotSupportedError
from .arguments import own
from .config import COUNTS, Config, read_config
from .schema_methods import SchemaMethods
from .stream import stop_with


def _borrowed(name: str, shown: str = "") -> Callable[..., Any]:
    def method(self: Any, /, *args: Any, **named: Any) -> Any:
        return getattr(runnable_class(shown or f"{name}()"), name)(self, *args, **named)

    method.__name__, method.__doc__ = name, f"LangChain's `Runnable.{name}`."
    return method


class RunnableMethods(SchemaMethods):
    if TYPE_CHECKING:
        with_config: Callable[..., Any]
    else:

        @property
        def __class__(self):
            # `prompt | graph` runs no code of ours but this, which `isinstance` reads. So it is
            # the one moment to register that does not depend on the order of imports.
            base = sys.modules.get("langchain_core.runnables.base")
            if (runnable := getattr(base, "Runnable", None)) is not None:
                runnable.register(RunnableMethods)
            return type(self)

    __or__ = _borrowed("__or__", "A pipe")
    __ror__ = _borrowed("__ror__", "A pipe")
    pipe = _borrowed("pipe")
    pick = _borrowed("pick")
    assign = _borrowed("assign")
    bind = _borrowed("bind")
    map = _borrowed("map")
    as_tool = _borrowed("as_tool")
    with_retry = _borrowed("with_retry")
    with_fallbacks = _borrowed("with_fallbacks")
    with_listeners = _borrowed("with_listeners")
    with_alisteners = _borrowed("with_alisteners")
    with_types = _borrowed("with_types")
    transform = _borrowed("transform")
    atransform = _borrowed("atransform")

    @property
    def config_specs(self) -> list[Any]:
        return []

    def get_name(self, suffix: str | None = None, *, name: str | None = None) -> str:
        name = name or self._definition.name
        if not suffix:
            return name
        return name + suffix.title() if name[0].isupper() else f"{name}_{suffix.lower()}"

    def astream_events(
        self,
        input: Any,
        config: Config | None = None,
        *,
        version: str = "v2",
        include_names: Sequence[str] | None = None,
        include_types: Sequence[str] | None = None,
        include_tags: Sequence[str] | None = None,
        exclude_names: Sequence[str] | None = None,
        exclude_types: Sequence[str] | None = None,
        exclude_tags: Sequence[str] | None = None,
        **options: Any,
    ) -> AsyncGenerator[Any, None]:
        """LangChain's events for the graph, its nodes and all that they call.

        `options` are those of `astream`, whose chunks are the graph's own "on_chain_stream" events.
        """
        if version != "v2":
            raise NotSupportedError(
                f'bsp_async does not offer astream_events(version={version!r}). Use version="v2", '
                "or astream()."
            )
        runnable_class("astream_events()")
        from .._langchain.events import EventSource

        checked = read_config(config)
        # LangChain would lose these, or file them under "configurable".
        counts = {key: checked.pop(key) for key in COUNTS if key in checked}
        source: Any = EventSource(self.with_config(counts))
        events: AsyncGenerator[Any, None] = source.astream_events(
            own(input),
            checked,
            version="v2",
            include_names=include_names,
            include_types=include_types,
            include_tags=include_tags,
            exclude_names=exclude_names,
            exclude_types=exclude_types,
            exclude_tags=exclude_tags,
            **options,
        )
        stop_with(events, source.streams)
        return events
