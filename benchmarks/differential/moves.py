"""Picks a script's next call.

A call whose outcome differs on purpose is never picked. Each such rule names its row of
docs/differences.md in [brackets].
"""

from itertools import pairwise
from random import Random
from typing import Any

from benchmarks.differential.engines import SWITCHED
from benchmarks.differential.observing import id_of
from benchmarks.differential.shapes import END, START
from benchmarks.differential.side import Call, Past, Side

_MODES = ["values", "updates", "custom", "tasks", "checkpoints", "debug"]
_ANSWERS = ["yes", 0, "", None, [1], False, {"ok": True}]


class Moves:
    """Each move gives a call, or None where it does not apply."""

    def __init__(self, rng: Random, side: Side, made: list[Call]) -> None:
        self.rng, self.side, self.shape, self.made = rng, side, side.shape, made

    def choose(self, pasts: list[Past], *, is_asked: bool) -> Call | None:
        state = self.side.state
        moves = {self._replay: 1, self._fork: 2, self._update: 3, self.new_input: 1}
        if pasts:
            moves[lambda: self._go_within(self.rng.choice(pasts))] = 6
        if self._is_about_to_call_lasting():
            pass  # [Subgraphs with checkpointer=True] Going on, LangGraph drops its new input.
        elif is_asked and state.interrupts:
            moves |= {self._answer: 9, self._go_on: 1}
        elif state.next:
            moves |= {self._go_on: 7}
        elif self.rng.random() < 0.25:
            return None
        else:
            moves |= {self.new_input: 2, self._command: 1}
        tries = self.rng.choices(list(moves), list(moves.values()), k=20)
        return next(filter(None, (move() for move in tries)), None)

    def new_input(self) -> Call | None:
        if self.made and (self.shape.has_joins or self.shape.defers):
            return None  # [Unfinished joins]
        if self.made and _has_finished_tasks(self.side.state):
            return None  # [New input on a paused thread]
        tasks = self.side.state.tasks if self.made else ()
        dropped = [self.shape.nodes[t.name].child for t in tasks if self._is_lasting(t.name)]
        if any(child.defers or child.has_children for child in dropped):
            return None  # [Unfinished joins] A dropped call's deferred node carries over too.
        if dropped and not SWITCHED.get():
            return None  # [Subgraph patch]* LangGraph hands back the dropped call's marks later.
        call = Call("input", self._values(), self._options())
        if not (self.made or self.shape.has_children) and self.rng.random() < 0.1:
            call.limit = self.rng.randint(1, 4)
        return call

    def _go_on(self) -> Call | None:
        if self._is_answered() and self.side.state.interrupts:
            return None  # [Answers] LangGraph would give the last answer to the next question.
        return Call("continue", None, self._options())

    def _answer(self) -> Call:
        answers = [self.rng.choice(_ANSWERS) for _ in self.side.state.interrupts]
        # [Answers] LangGraph can give a bare answer to other tasks' later questions too.
        needs_id = len(self.side.state.next) > 1 or answers[0] is None or self.shape.has_children
        return Call("answer", None, self._options(), answers, needs_id or self.rng.random() < 0.3)

    def _command(self) -> Call | None:
        if self.shape.has_joins:
            return None  # [Unfinished joins]
        # [Deferred nodes] LangGraph ignores an input's goto to one.
        names = [node.name for node in self.shape.nodes.values() if "defer" not in node.habits]
        # [Subgraphs with checkpointer=True] LangGraph drops the input of one that it leads to.
        goto = self.rng.choice([name for name in names if not self._is_lasting(name)] or [None])
        return goto and Call("command", self._values(), self._options(), goto=goto)

    def _replay(self) -> Call | None:
        options = self._options()
        if options["durability"] == "exit":
            options["durability"] = "sync"  # [Durability "exit"]
        at = self._older()
        return at and Call("replay", None, options, at=at)

    def _go_within(self, past: Past) -> Call | None:
        """Replay from a subgraph's checkpoint, or edit it and run from there."""
        (root, *between, entry), shape = past.entries, past.shape
        if not self._can_go_back_to(past.address[0]):
            return None
        may_be_open = entry.interrupts or not entry.next or self.shape.can_fail
        if not past.address[0] and (may_be_open or root.metadata["source"] != "loop"):
            return None  # [Checkpoint ids]
        options = {"durability": self.rng.choice(["sync", "async"])}
        replay = Call("replay within", None, options, within=past)
        if not shape.is_lasting:
            # [Time travel in subgraphs] LangGraph starts it again, so only the end is the same.
            is_plain = not ((self.shape if between else shape).can_ask or self.shape.can_fail)
            return replay if is_plain else None
        # [update_state on a paused thread] [Unfinished joins] [Deferred nodes]
        is_simple = len(entry.next) == 1 and not (shape.has_joins or shape.defers)
        if not is_simple or entry.next[0] in {START, *shape.goto_targets}:
            return replay
        values = {f"log{shape.depth}": [f"given {len(self.made)}"]}
        fork = Call("fork within", values, options, as_node=entry.next[0], within=past)
        return self.rng.choice([replay, fork, fork])

    def _update(self) -> Call | None:
        state = self.side.state
        is_begun = self._is_answered() or any(task.state for task in state.tasks)
        if _has_finished_tasks(state) or (state.next and is_begun):
            return None  # [update_state on a paused thread]
        if not self.shape.has_joins and not self.shape.defers and self.rng.random() < 0.1:
            return Call("update", as_node=END)
        return self._edit("update", None)

    def _fork(self) -> Call | None:
        at = self._older()
        return at and self._edit("fork", at)

    def _edit(self, kind: str, at: int | None) -> Call | None:
        snapshot = self.side.history[at or 0]
        as_node = self.rng.choice([None, self.rng.choice([START, *self.shape.nodes])])
        jumps = self.shape.goto_targets | {call.goto for call in self.made}
        if not jumps.isdisjoint(snapshot.next) or (as_node in snapshot.next and snapshot.next[1:]):
            return None  # [update_state on a paused thread]
        ran = [task.name for task in self._last_step(at or 0)]
        is_hidden = self._has_gaps() or snapshot.metadata["source"] == "fork"  # who ran last
        if as_node and snapshot.next and (is_hidden or (as_node in ran and ran[1:])):
            return None  # [update_state on a paused thread] We keep what its siblings started.
        if self._has_habit("handled", ran):
            return None  # [Error handlers] LangGraph routes from the node that had failed.
        if as_node is None and not self._is_easy_to_infer(at or 0):
            return None  # [update_state without as_node]
        if self.shape.has_joins and (as_node or not snapshot.next):
            return None  # [Unfinished joins]
        if self.shape.defers and (as_node or self._has_habit("defer", snapshot.next)):
            return None  # [Deferred nodes]
        return Call(kind, self._values(), as_node=as_node, at=at)

    def _has_habit(self, habit: str, names) -> bool:
        return any(habit in self.shape.nodes[name].habits for name in names if name != START)

    def _is_easy_to_infer(self, at: int) -> bool:
        """One unbranched run so far, whose last step is on record and had no Send."""
        if any(call.kind not in ("continue", "answer") for call in self.made[1:]):
            return False
        return not self._has_gaps() and all(
            t.path[0] == "__pregel_pull" for t in self._last_step(at)
        )

    def _has_gaps(self) -> bool:
        return any(call.options.get("durability") == "exit" for call in self.made)

    def _last_step(self, at: int) -> list:
        history = self.side.history
        return [
            t for entry in history if entry.config == history[at].parent_config for t in entry.tasks
        ]

    def _is_about_to_call_lasting(self) -> bool:
        tasks = [task for task in self.side.state.tasks if not task.interrupts]
        return any(self._is_lasting(task.name) and task.result is None for task in tasks)

    def _is_lasting(self, name: str) -> bool:
        child = name != START and self.shape.nodes[name].child
        return bool(child and child.is_lasting)

    def _is_answered(self) -> bool:
        runs = [call for call in self.made if not call.is_edit]
        return runs[-1].kind == "answer"

    def _older(self) -> int | None:
        at = self.rng.randrange(len(self.side.history))
        return at if at and self._can_go_back_to(at) else None

    def _can_go_back_to(self, at: int) -> bool:
        entries = self.side.history[at:]
        if id_of(entries[0].config) in self.side.commanded:
            return False
        # [Subgraphs with checkpointer=True] LangGraph rewinds one by the clock, across branches.
        return not any(map(self._is_lasting, self.shape.nodes)) or all(
            entry.metadata["source"] != "fork" and id_of(entry.parent_config) == id_of(older.config)
            for entry, older in pairwise(entries)
        )

    def _values(self) -> dict[str, Any]:
        text = f"given {len(self.made)}"
        extra = {"sum0": self.rng.randint(1, 9), "last0": text, "map0": {"x": text}}
        return {"log0": [text], **{k: v for k, v in extra.items() if self.rng.random() < 0.3}}

    def _options(self) -> dict[str, Any]:
        rng, modes = self.rng, []
        options: dict[str, Any] = {"version": rng.choice(["v1", "v1", "v2"])}
        if rng.random() < 0.7:
            modes = rng.sample(_MODES, rng.randint(1, 4))
            options["stream_mode"] = modes[0] if rng.random() < 0.3 else modes
            options["subgraphs"] = rng.random() < 0.5
        if not self.side.program.is_saved:
            return options
        options["durability"] = rng.choice(["sync", "async"])
        # [Durability "exit"] LangGraph loses track of list edges, and of cancelled subgraphs.
        is_lossy = self.shape.has_joins or (self.shape.has_children and self.shape.can_fail)
        if not (is_lossy or {"checkpoints", "debug"} & {*modes}) and rng.random() < 0.4:
            options["durability"] = "exit"
        # [Breakpoints] We still honour one at the barrier where the step budget ran out.
        if rng.random() < 0.25 and all(call.limit == Call.limit for call in self.made):
            names = rng.choice(["*", [rng.choice(list(self.shape.nodes))]])
            options[rng.choice(["interrupt_before", "interrupt_after"])] = names
        return options


def _has_finished_tasks(state) -> bool:
    return len(state.next) < len(state.tasks)
