"""Message ids, which differ between calls that are otherwise equal.

- A generated id says nothing, so a key has only its place among the input's messages. Where a
  result names one, as a removal does, a hit names the message in that place of its own input.
- A message that the node added gets a new id at each hit, or a second hit in one conversation would
  replace the first. An id that the node chose is kept, if it is free.
- Nothing declares which ids are generated, so this is a guess from their length. Ours have 36
  characters, and LangChain's and the model providers' about as many.
"""

from __future__ import annotations

from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from typing import Any

from ..._state.isolation import attributes, copy_record, shallow_copy
from ..._state.messages import id_of, is_message_object, is_removal
from ..._types.control import Overwrite

_SHORTEST_GENERATED = 20

Fields = Iterable[tuple[Any, Any]]  # names and values


def is_generated(message_id: str) -> bool:
    return len(message_id) >= _SHORTEST_GENERATED


def ids_in(fields: Fields, conversations: Container[str]) -> list[str]:
    """Of the message objects in any field, and the dicts in a conversation. Not of removals."""
    found = (id_of(m) for m in _messages(fields, conversations) if not is_removal(m))
    return list(dict.fromkeys(key for key in found if type(key) is str))


def _messages(fields: Fields, conversations: Container[str]) -> Iterator[Any]:
    for name, value in fields:
        if type(value) is Overwrite:
            value = value.value
        for item in value if isinstance(value, list | tuple) else (value,):
            if is_message_object(item) or (type(item) is dict and name in conversations):
                yield item


def mentioned(value: Any, ids: Sequence[str]) -> set[str]:
    """Those of the generated ids that are anywhere in the value's text."""
    texts: list[str] = []

    def note(text: str) -> str:
        texts.append(text)
        return text

    _with_texts(value, note, set())
    whole = "\0".join(texts)
    return {key for key in ids if key in whole}


def with_generated(value: Any, new_ids: Mapping[str, str]) -> Any:
    """The value with other generated ids, anywhere in its text."""

    def swap(text: str) -> str:
        if text in new_ids:
            return new_ids[text]
        found = [old for old in new_ids if old in text] if is_generated(text) else []
        for old in found:  # in two rounds, since one message's new id may be another's old one
            text = text.replace(old, f"\0{hash(old)}\0")
        for old in found:
            text = text.replace(f"\0{hash(old)}\0", new_ids[old])
        return text

    return _with_texts(value, swap, set())


def rename(writes: Fields, conversations: Container[str], new_ids: Mapping[str, str]) -> None:
    """In place, and only on the messages themselves: a short id may be some other text too."""
    for message in _messages(writes, conversations):
        if (new_id := new_ids.get(id_of(message))) is not None:
            (message if type(message) is dict else vars(message))["id"] = new_id


def _with_texts(value: Any, new: Callable[[str], str], around: set[int]) -> Any:
    """A copy of containers and records, with `new` applied to each string in them."""
    kind = type(value)
    if kind is str:
        return new(value)
    if id(value) in around:  # a cycle
        return value

    def inner(item: Any) -> Any:
        return _with_texts(item, new, around)

    around.add(id(value))
    try:
        if kind in (list, tuple, set, frozenset):
            return kind(map(inner, value))
        if isinstance(value, dict):
            (owned := shallow_copy(value)).clear()
            for key, item in value.items():
                owned[inner(key)] = inner(item)
            return owned
        fields = attributes(value)
        return value if fields is None else copy_record(value, fields, inner)
    finally:
        around.discard(id(value))
