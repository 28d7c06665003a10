"""A conversation as a state field.

Messages are plain dicts. In a program that has imported langchain-core they are its message
objects, as they are in LangGraph. A graph that has run on dicts is not changed by a later import.
"""

import sys
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cache, partial
from itertools import count
from operator import attrgetter, methodcaller
from typing import Annotated, Any, Final, Literal, overload
from weakref import WeakValueDictionary

from typing_extensions import TypedDict

from .._types.control import Overwrite
from .._types.errors import InvalidArgumentError
from .._types.policies import one_of
from .._types.released import keep_released_name
from .isolation import same
from .reducers import Traits

REMOVE_ALL_MESSAGES: Final = "__remove_all__"

_Format = Literal["dict", "langchain-openai"] | None
_Reducer = Callable[[Any, Any], list[Any]]
_DICTS = frozenset({dict})
_ID_OF_DICT, _ID_OF_OBJECT = methodcaller("get", "id"), attrgetter("id")
_SHORTHAND: WeakValueDictionary[str, Any] = WeakValueDictionary()


@overload
def add_messages(left: Any, right: Any, *, format: _Format = None) -> list[Any]: ...
@overload
def add_messages(*, format: _Format = None) -> _Reducer: ...
def add_messages(left: Any = None, right: Any = None, *, format: _Format = None) -> Any:
    """Append messages. One with a known id replaces it, and one with the role "remove" deletes it.

    Given only `format`, returns a reducer. "dict" keeps dicts even beside langchain-core.
    """
    if format is not None:
        one_of("format", format, ("dict", "langchain-openai"))
    if left is None and right is None:
        return _reducer(format)
    return _merge(format, left, right)


@cache  # two schemas that ask for the same format must get the same reducer
def _reducer(format: _Format) -> _Reducer:
    reducer = add_messages if format is None else partial(_merge, format)
    traits = Traits(partial(_prepare, format), _survivors, _edits, None if format else _for_graph)
    vars(reducer).update(_traits=traits, _format=format)
    return reducer


def _for_graph() -> _Reducer:
    return _BeforeLangChain() if _holds_dicts(None) else add_messages


class _BeforeLangChain:
    """`add_messages` for one graph that was compiled before langchain-core was imported.

    Once it has run on dicts, a conversation turns into objects only when one is written to it.
    """

    has_run_on_dicts = False

    def __init__(self) -> None:
        self.in_subgraphs: list[_BeforeLangChain] = []
        self._traits = Traits(self._prepare, _survivors, _edits)

    def __call__(self, left: Any, right: Any) -> list[Any]:
        return _merge(self._format_for(right, _as_list(left)[:1]), left, right)

    def _prepare(self, write: Any) -> Any:
        return _prepare(self._format_for(write.value if type(write) is Overwrite else write), write)

    @property
    def _format(self) -> _Format:
        return "dict" if self.has_run_on_dicts else None

    def _format_for(self, *given: Any) -> _Format:
        if _holds_dicts(None):
            self.stay_on_dicts()
        elif any(is_message_object(item) for items in given for item in _as_list(items)):
            return None
        return self._format

    def stay_on_dicts(self) -> None:
        if not self.has_run_on_dicts:
            self.has_run_on_dicts = True
            for inner in self.in_subgraphs:  # they are part of it, whether or not they have run
                inner.stay_on_dicts()


def share_format(reducer: Callable[..., Any], in_subgraph: Callable[..., Any]) -> None:
    if isinstance(reducer, _BeforeLangChain) and isinstance(in_subgraph, _BeforeLangChain):
        reducer.in_subgraphs.append(in_subgraph)


def _prepare(format: _Format, write: Any) -> Any:
    """The write with ids, in the shape that its node gave it, since `updates` shows it."""
    if type(write) is Overwrite:
        return replace(write, value=_merge(format, [], write.value))  # no reducer will see it
    if _are_ready_objects(format, write):
        return write.copy()
    messages = [_prepared(format, item) for item in _as_list(write)]
    return messages if _is_many(write) else messages[0]


def _are_ready_objects(format: _Format, given: Any) -> bool:
    """The usual write: a list of LangChain's own messages, each with an id."""
    return (
        type(given) is list
        and not _holds_dicts(format)
        and _bridge().READY.issuperset(map(type, given))
        and None not in map(_ID_OF_OBJECT, given)
    )


def _prepared(format: _Format, item: Any) -> Any:
    message = _with_id(item)
    if not (isinstance(item, str) or _is_pair(item)) or _holds_dicts(format):
        return message
    message = _bridge().to_object(message)
    _SHORTHAND[message.id] = message
    return message


def is_shorthand(message: Any) -> bool:
    """Whether its node wrote this object as text or a pair. LangGraph does not stream those."""
    return _SHORTHAND.get(id_of(message)) is message


def _survivors(conversation: list[Any], writes: list[Any]) -> list[Any]:
    written = {id_of(message) for write in writes for message in _as_list(write)}
    return [message for message in conversation if id_of(message) in written]


def _edits(original: list[Any], edited: list[Any]) -> list[Any] | None:
    """The messages that were added at the end, or replaced by one with the same id."""
    if any(_is_message(item) and is_removal(item) for item in edited):
        return edited  # its author means it to go through the reducer
    changed = [(new, old) for new, old in zip(edited, original, strict=False) if not same(new, old)]
    if len(edited) < len(original) or not all(_is_revision(*pair) for pair in changed):
        return None
    return [new for new, _ in changed] + edited[len(original) :]


def _is_revision(new: Any, old: Any) -> bool:
    return _is_message(new) and _is_message(old) and id_of(new) == id_of(old) is not None


def _is_message(item: Any) -> bool:
    return isinstance(item, dict) or is_message_object(item)


def _merge(format: _Format, left: Any, right: Any) -> list[Any]:
    is_dicts = _holds_dicts(format)
    read_id = _ID_OF_DICT if is_dicts else _ID_OF_OBJECT
    # A conversation that we made needs no converting.
    is_ready = type(left) is list and (_DICTS if is_dicts else _bridge().READY).issuperset(
        map(type, left)
    )
    merged, new = left if is_ready else _converted(format, left), _converted(format, right)
    ids = {None, *map(read_id, new)}
    if (
        len(ids) > len(new)
        and ids.isdisjoint(map(read_id, merged))
        and not any(map(is_removal, new))
    ):
        merged = merged + new
    else:
        if None in (known := list(map(read_id, merged))):
            known = list(map(read_id, merged := _converted(format, merged)))
        merged = _revised(merged.copy(), dict(zip(known, count())), new)
    if format == "langchain-openai":
        return [part for message in merged for part in _bridge().in_openai_form(message)]
    return merged


def _revised(merged: list[Any], places: dict[Any, int], new: list[Any]) -> list[Any]:
    removed: set[Any] = set()
    for message in new:
        key = id_of(message)
        if not is_removal(message):
            removed.discard(key)
            place = places.setdefault(key, len(merged))
            merged[place : place + 1] = [message]
        elif key == REMOVE_ALL_MESSAGES:
            merged, places, removed = [], {}, set()
        elif key in places:
            removed.add(key)
        else:
            raise InvalidArgumentError(
                f"Cannot remove message {key!r}: the conversation has none with that id. Take the "
                "id from a message in the state."
            )
    return [message for message in merged if id_of(message) not in removed] if removed else merged


def _converted(format: _Format, given: Any) -> list[Any]:
    """Messages with ids, all of the kind that the conversation holds."""
    if _are_ready_objects(format, given):
        return list(given)
    messages = map(_with_id, _as_list(given))
    if _holds_dicts(format):
        return [m if isinstance(m, dict) else _bridge().to_dict(m) for m in messages]
    return list(map(_bridge().to_object, messages))


def _holds_dicts(format: _Format) -> bool:
    return format == "dict" or (format is None and sys.modules.get("langchain_core") is None)


def holds_dicts(reducer: Callable[..., Any]) -> bool:
    """Whether this is an `add_messages` whose conversation is made of dicts."""
    return _holds_dicts(getattr(reducer, "_format", "langchain-openai"))


@cache
def _bridge() -> Any:
    from . import langchain_messages

    return langchain_messages


def _is_many(given: Any) -> bool:
    return isinstance(given, list) or (isinstance(given, tuple) and not _is_pair(given))


def _is_pair(item: Any) -> bool:
    return isinstance(item, list | tuple) and len(item) == 2 and isinstance(item[0], str)


def _as_list(given: Any) -> Any:
    return given if _is_many(given) else (given,)


def _with_id(item: Any) -> Any:
    """A dict or a LangChain message that has an id. The caller's own object is never edited."""
    if isinstance(item, Mapping):
        if "role" not in item and "type" not in item:
            raise InvalidArgumentError(
                'A message dict needs a role, as in {"role": "user", "content": "..."}.'
            )
        if "lc" in item:  # LangChain's own JSON, whose "id" is a class path
            return _with_id(_bridge().to_object(item))
        has_id = item.get("id") is not None
        return (
            item if has_id and type(item) is dict else {**item, "id": item.get("id") or _new_id()}
        )
    if isinstance(item, str):
        return {"role": "user", "content": item, "id": _new_id()}
    if _is_pair(item):
        return {"role": item[0], "content": item[1], "id": _new_id()}
    if is_message_object(item):
        return item if item.id is not None else item.model_copy(update={"id": _new_id()})
    raise InvalidArgumentError(
        f"add_messages got a value of type {type(item).__name__}, which is not a message. Give "
        'text, a (role, text) pair, {"role": ..., "content": ...}, a LangChain message, or a list '
        "of them. To add nothing, give []."
    )


def _new_id() -> str:
    from uuid import uuid4

    return str(uuid4())


def is_message_object(value: object) -> bool:
    # None can exist before its module is imported, so this never has to import it.
    module = sys.modules.get("langchain_core.messages.base")
    return module is not None and isinstance(value, getattr(module, "BaseMessage", ()))


def id_of(message: Any) -> Any:
    return message.get("id") if isinstance(message, dict) else message.id


def is_removal(message: Any) -> bool:
    kind = message.get("role", message.get("type")) if isinstance(message, dict) else message.type
    return bool(kind == "remove")


_reducer(None)  # gives `add_messages` its traits


class MessagesState(TypedDict):
    """A state with one field, the conversation. Subclass it to add more."""

    messages: Annotated[list[Any], add_messages]


keep_released_name(__name__, "bsp_async._messages")
