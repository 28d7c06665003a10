"""What is compared. Ids and times are left out, since no two runs share them.

Anything else that is evened out here names its row in docs/differences.md, in [brackets].
"""

from asyncio import CancelledError
from itertools import groupby

from benchmarks.differential.engines import SWITCHED
from benchmarks.differential.shapes import Shape

INTERRUPT = "__interrupt__"


def plain(value):
    """Each engine's own classes as data. Lists and tuples stay apart."""
    kind = type(value).__name__
    if kind in ("Interrupt", "Overwrite"):
        return kind, value.value
    if kind == "GraphOutput":
        return kind, plain(value.value), plain(value.interrupts)
    if isinstance(value, BaseException):
        return error_of(value)
    if isinstance(value, dict):
        # [Subgraph patch]* See `programs._view`.
        if "marks" in value and "log0" not in value and not SWITCHED.get():
            value = {**value, "marks": sorted(value["marks"])}
        return {key: plain(value[key]) for key in sorted(value)}
    if isinstance(value, list | tuple) and value and type(value[0]).__name__ == "Interrupt":
        return type(value)(sorted(map(plain, value)))  # [Order of tasks]
    if isinstance(value, list | tuple):
        return type(value)(map(plain, value))
    return value


def error_of(error: BaseException):
    kind = type(error).__name__
    return (kind, *error.args) if kind in ("BrokenError", "FlakyError") else (kind,)


def _is_subgraph(shape: Shape, path: tuple[str, ...]) -> bool:
    for name in path[:-1]:
        shape = shape.nodes[name].child
    node = shape.nodes.get(path[-1])
    return bool(node and node.child and not node.is_called)


def _patch(shape: Shape, path: tuple[str, ...], patch):
    if SWITCHED.get():
        return plain(patch)
    if _is_subgraph(shape, path):
        return "a subgraph's patch"  # [Subgraph patch]* The values show what it came to.
    return plain(patch) or None  # [Empty patch]*


def chunks_of(shape: Shape, chunks: list, options: dict, error: tuple | None, kind: str) -> list:
    """For each moment and each run of a graph, its chunks in order."""
    moments: dict[tuple, list] = {}
    paused, is_own_api = set(), not SWITCHED.get()
    for moment, chunk in chunks:
        run, mode, data = _unpack(chunk, options)
        ns = tuple(part.partition(":")[0] for part in run)
        if is_own_api and mode == "values" and (INTERRUPT in data or run in paused):
            paused.add(run)  # [Values at a pause]*
        elif is_own_api and mode == "custom" and data["depth"] and not options["subgraphs"]:
            pass  # [Chunks from subgraphs]*
        elif error == ("InvalidUpdateError",) and mode in ("updates", "tasks", "debug"):
            pass  # [Two writes to one field] LangGraph withholds the last task's chunks.
        elif mode in ("tasks", "debug") and _is_cancelled(data):
            pass  # [Cancelled tasks]
        else:
            read = mode, plain(_READERS[mode](shape, ns, data))
            moments.setdefault((moment, ns, run), []).append(read)
    ordered = list if kind == "input" and not is_own_api else _starts_sorted
    found = [(moment, ns, ordered(read)) for (moment, ns, _), read in moments.items()]
    return sorted(found, key=lambda entry: (entry[0], repr(entry)))


def _starts_sorted(chunks: list) -> list:
    """[Order of tasks] A step's tasks all start at once, and saved ones end at once."""
    runs = groupby(chunks, lambda chunk: [w for w in ("'starts'", "'cached'") if w in repr(chunk)])
    return [chunk for at_once, run in runs for chunk in (sorted(run, key=repr) if at_once else run)]


def _is_cancelled(data: dict) -> bool:
    return isinstance(data.get("payload", data).get("error"), CancelledError)


def _unpack(chunk, options: dict):
    if options["version"] == "v2":
        extra = {INTERRUPT: chunk["interrupts"]} if chunk.get("interrupts") else {}
        return chunk["ns"], chunk["type"], {**chunk["data"], **extra}
    ns = ()
    if options["subgraphs"]:
        ns, *rest = chunk
        chunk = rest[0] if len(rest) == 1 else rest
    modes = options["stream_mode"]
    return (ns, modes, chunk) if isinstance(modes, str) else (ns, *chunk)


def _update(shape, ns, data):
    return {
        key: plain(value)
        if key in (INTERRUPT, "__metadata__")
        else _patch(shape, (*ns, key), value)
        for key, value in data.items()
    }


def _task(shape, ns, data):
    if "input" in data:
        given = data["input"]
        if _is_subgraph(shape, (*ns, data["name"])) and not SWITCHED.get():
            given = sorted(given["marks"])  # [Subgraph patch]*
        return data["name"], "starts", plain(given), data["triggers"]
    questions = sorted(item["value"] for item in data["interrupts"])
    patch = _patch(shape, (*ns, data["name"]), data["result"])
    return data["name"], "ends", patch, plain(data["error"]), questions


def _checkpoint(shape, ns, data):
    metadata, names = data["metadata"], sorted(task["name"] for task in data["tasks"])
    return metadata["source"], metadata["step"], data["values"], sorted(data["next"]), names


def _debug(shape, ns, data):
    read = _checkpoint if data["type"] == "checkpoint" else _task
    return data["step"], data["type"], read(shape, ns, data["payload"])


_READERS = {
    "values": lambda shape, ns, data: data,
    "custom": lambda shape, ns, data: data,
    "updates": _update,
    "tasks": _task,
    "checkpoints": _checkpoint,
    "debug": _debug,
}


def in_order(tasks) -> list:
    return (
        list(tasks) if SWITCHED.get() else sorted(tasks, key=lambda t: t.path)
    )  # [Order of tasks]*


def _next_of(snapshot) -> list:
    return list(snapshot.next) if SWITCHED.get() else sorted(snapshot.next)


def _outline(snapshot) -> dict:
    metadata = snapshot.metadata or {}
    return {
        "source": metadata.get("source"),
        "step": metadata.get("step"),
        "tasks": [(task.name, task.path) for task in in_order(snapshot.tasks)],
    }


def state_of(shape: Shape, snapshot, ns: tuple[str, ...] = (), *, with_questions=True) -> dict:
    """The newest checkpoint, with its unfinished step and the subgraphs in it."""
    found = {**_outline(snapshot), "values": plain(snapshot.values), "next": _next_of(snapshot)}
    if not with_questions:
        return found
    found["interrupts"] = plain(snapshot.interrupts)
    for place, task in enumerate(in_order(snapshot.tasks)):
        path = (*ns, task.name)
        if task.result is not None:
            found[f"result {place}"] = _patch(shape, path, task.result)
            continue
        found[f"questions {place}"] = plain(task.interrupts)
        if not task.interrupts:  # [History entries] LangGraph still shows a mended failure.
            found[f"is broken {place}"] = "BrokenError" in str(task.error)
        if _is_subgraph(shape, path) and task.interrupts:
            found[f"subgraph {place}"] = state_of(shape, task.state, path)
    return found


def history_of(shape: Shape, snapshots: list, commanded: set[str]) -> list:
    places = {id_of(snapshot.config): place for place, snapshot in enumerate(snapshots)}
    entries = []
    for place, snapshot in enumerate(snapshots):
        parent = snapshot.parent_config and places[id_of(snapshot.parent_config)]
        entry = {**_outline(snapshot), "parent": parent}
        # [History entries] The newest is compared through get_state.
        if id_of(snapshot.config) in commanded:
            del entry["tasks"]
        elif place:
            entry |= {"values": snapshot.values, "next": _next_of(snapshot)}
        # [update_state on a paused thread] We carry questions and errors over to the update.
        if place and "tasks" in entry and entry["source"] != "update":
            entry["trail"] = [_trail_of(shape, task) for task in in_order(snapshot.tasks)]
        entries.append(entry)
    return entries


def _trail_of(shape: Shape, task) -> tuple:
    """[History entries] LangGraph keeps only the questions of a task's last pause."""
    asked = [question.value for question in task.interrupts]
    has_child = task.name in shape.nodes and shape.nodes[task.name].child
    return bool(asked) if has_child else asked[-1:], "BrokenError" in str(task.error)


def id_of(config: dict) -> str:
    return config["configurable"]["checkpoint_id"]
