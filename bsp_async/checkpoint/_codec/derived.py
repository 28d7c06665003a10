"""What an instance worked out from its fields when it was made, once a load has changed them.

Only the class's own code knows which attributes those are, so it is tried on copies. An attribute
is replaced if it follows from the fields: it is the same for the same values, and differs for the
old ones. Any other, such as an id or a list that was filled later, stays as it was saved.
"""

from __future__ import annotations

import dataclasses
from contextlib import suppress
from copy import deepcopy
from typing import Any

from ..._state.isolation import same
from ..._types.control import MISSING
from .instances import BUILDERS, SPLITTERS
from .refit import renames
from .shapes import shape_of
from .standard import Tag

Fields = dict[str, Any]


def derive_again(tag: Tag, instance: Any, old: Fields) -> None:
    """`old` are the fields as they were saved."""
    cls = type(instance)
    new, held = _split(tag, instance)
    keys = {name: key for name, (key, *steps) in renames(shape_of(cls), old).items() if not steps}
    old = {name: old.get(keys.get(name, name), value) for name, value in new.items()}
    if not held or same(old, new):
        return
    before, after, again = (_derived(tag, cls, fields) for fields in (old, new, new))
    for name, value in after.items():
        if same(value, again.get(name, MISSING)) and not same(value, before.get(name, MISSING)):
            if name in getattr(cls, "__private_attributes__", ()):
                instance.__pydantic_private__[name] = value
            else:
                object.__setattr__(instance, name, value)


def _split(tag: Tag, instance: Any) -> tuple[Fields, Fields]:
    """The fields that its maker gives, and all else that it holds."""
    fields, *rest = SPLITTERS[tag](instance)
    if tag is Tag.MODEL:
        return fields, (rest[2] or {}) | rest[3]
    own = {field.name for field in dataclasses.fields(instance) if not field.init}
    held = {name: fields.pop(name) for name in own & fields.keys()}
    return fields, held | rest[0]


def _derived(tag: Tag, cls: Any, fields: Fields) -> Fields:
    """Empty if the code fails, or edits the fields, which it did once already."""
    with suppress(Exception):
        if tag is Tag.MODEL:
            trial = BUILDERS[tag](cls, deepcopy(fields), list(fields), None, None, {})
            trial.model_post_init(None)
        else:
            trial = BUILDERS[tag](cls, deepcopy(fields), {})
            getattr(trial, "__post_init__", lambda: None)()
        decorators = getattr(cls, "__pydantic_decorators__", None)
        for item in decorators.model_validators.values() if decorators else ():
            if item.info.mode == "after":
                item.func(trial)
        given, held = _split(tag, trial)
        if same(given, fields):
            return held
    return {}
