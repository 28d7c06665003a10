"""Queued inputs and signals as the store keeps them. docs/stored-format.md has the layouts."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from .._engine.entry import Entry, ReadInput
from .._engine.execute.node import read_patch
from .._engine.program import Program
from .._engine.run import RunState
from .._features.subtasks.records import CONTROL_TYPES
from .._state.patches import Write
from .._state.schema import ROOT
from .._types.control import Command
from .._types.errors import CheckpointError, InvalidArgumentError, listed
from ..checkpoint._base import BaseCheckpointSaver
from ..checkpoint._codec.codec import Codec, holds_secret, pack_plain, unpack_plain
from ..checkpoint._queue.contract import Payload
from .session import codec_for
from .versions import defaults_since, dump_patch, load_patch, newer_version

_UNNAMED = ("graph", "LangGraph")
_THROUGH_THE_WATCHER = "Give it to Runner.watch instead, in its config or its context."


class Payloads:
    def __init__(self, program: Program, saver: BaseCheckpointSaver) -> None:
        self._program, self._saver = program, saver

    @property
    def _codec(self) -> Codec:
        return codec_for(self._program, self._saver, CONTROL_TYPES)

    def _dump(self, writes: Sequence[Write], what: str) -> bytes:
        if len(patch := dict(writes)) < len(writes):
            raise InvalidArgumentError(f"Cannot queue {what}: it writes one field twice.")
        return dump_patch(self._program, self._saver, patch, what) if patch else b""

    def _load(self, data: bytes, payload: Payload) -> dict[str, Any]:
        version = self._settings(payload)["version"]
        return load_patch(self._program, self._saver, data, version) if data else {}

    def _settings(self, payload: Payload) -> dict[str, Any]:
        settings: dict[str, Any] = unpack_plain(payload.settings)
        if (version := settings["version"]) > (program := self._program).version:
            raise newer_version("This work", version, f"graph {program.name!r}", program.version)
        if (nodes := settings.get("nodes")) and version == program.version:
            theirs, ours = {program.renamed.get(name, name) for name in nodes}, set(program.nodes)
            if not (theirs <= ours or theirs >= ours):  # a deploy may have added or removed some
                raise CheckpointError(
                    f"This run was submitted to a graph with the nodes {listed(nodes)}, and this "
                    "one has others. Neither has a name, so their watchers cannot tell their work "
                    'apart. Give each its own: compile(saver, name="billing").'
                )
        return settings

    def check_version(self, payload: Payload) -> None:
        self._settings(payload)

    def of_signal(self, writes: Sequence[Write]) -> Payload:
        settings = pack_plain({"version": self._program.version})
        return Payload(settings, self._dump(writes, "the signal"))

    def patch_in(self, signal: Payload) -> dict[str, Any]:
        return self._load(signal.data, signal)

    def of_run(self, run: RunState, entry: Entry, config: Mapping[str, Any]) -> Payload:
        parts = {}
        if entry.writes is not None:
            parts["input"] = self._dump(entry.writes, "the input")
            parts["defaults"] = self._dump(list(entry.defaults.items()), "the input")
        elif (command := entry.command) is not None:
            parts["resume"] = self._codec.encode(command.resume, "the resume value")
            parts["goto"] = self._codec.encode(command.goto, "the input's goto")
            if command.update is not None:
                writes = read_patch(run, command.update, "The input's update", pairs=True)
                parts["update"] = self._dump(writes, "the input's update")
        settings = {"version": self._program.version, "config": self._dump_config(config)}
        if self._program.name in _UNNAMED:
            settings["nodes"] = list(self._program.nodes)
        return Payload(pack_plain(settings), pack_plain(parts))

    def input_in(self, payload: Payload) -> Any:
        parts, is_root = unpack_plain(payload.data), self._program.channels.is_root
        if "input" in parts:
            given = ReadInput(self._load(parts["input"], payload))
            version = self._settings(payload)["version"]
            gained = defaults_since(self._program, self._saver, parts["input"], version)
            given.defaults = gained | self._load(parts["defaults"], payload)
            return given[ROOT] if is_root else given
        if not parts:
            return None
        update = self._load(parts["update"], payload) if "update" in parts else None
        return Command(
            update=update[ROOT] if update and is_root else update,
            resume=self._codec.decode(parts["resume"]),
            goto=self._codec.decode(parts["goto"]),
        )

    def _dump_config(self, config: Mapping[str, Any]) -> bytes:
        if not config:
            return b""
        if config.get("callbacks"):
            raise InvalidArgumentError(
                f"A queued run cannot save a callback. {_THROUGH_THE_WATCHER}"
            )
        what = "the config of a queued run"
        # By convention a key that starts with two underscores holds a secret.
        is_hidden = any(str(key).startswith("__") for key in config.get("configurable", ()))
        if is_hidden or holds_secret(self._codec.pack(config, what)):
            raise InvalidArgumentError(
                f"A queued run would store the secret in its config. {_THROUGH_THE_WATCHER}"
            )
        return self._codec.encode(config, what)

    def config_in(self, payload: Payload) -> dict[str, Any]:
        data = payload.settings and self._settings(payload)["config"]
        config: dict[str, Any] = self._codec.decode(data) if data else {}
        return config


def read_signal(run: RunState, saver: BaseCheckpointSaver, payload: Payload) -> list[Write]:
    patch = Payloads(run.program, saver).patch_in(payload)
    return read_patch(run, patch[ROOT] if run.program.channels.is_root else patch, "The signal")
