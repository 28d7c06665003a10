"""Pydantic validation of a state. Imported only for graphs that use a model."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from contextvars import ContextVar
from functools import cached_property, lru_cache
from typing import Any

from pydantic import BaseModel, ValidationError, field_validator, model_validator

from .._types.control import MISSING
from .._types.errors import InvalidResumeError, StateValidationError
from .error_details import first_errors
from .isolation import copy_items, looks_same
from .large_json import quick_validator

# The values that passed before. They are not validated again: a validator may change its value
# each time that it runs, and a long list should cost nothing in a step that leaves it alone.
_TRUSTED: ContextVar[Mapping[str, Any]] = ContextVar("bsp_async.trusted")


class _Explained:
    """Puts our message in place of pydantic's, which prints the values."""

    message = ""

    def __str__(self) -> str:
        return self.message

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.message!r})"


class InvalidState(_Explained, StateValidationError, ValidationError):
    pass


class InvalidAnswer(_Explained, InvalidResumeError, ValidationError):
    pass


def explain(kind: type[Any], error: ValidationError, message: str) -> Exception:
    """`error` as one of ours, which `except pydantic.ValidationError` still catches."""
    from pydantic_core import PydanticCustomError

    details = [
        {
            "type": PydanticCustomError(item["type"], item["msg"]),
            "loc": item["loc"],
            "input": item["input"],
        }
        for item in first_errors(error)
    ]
    explained = kind.from_exception_data(error.title, details, hide_input=True)
    explained.message = message
    return explained  # type: ignore[no-any-return]


def problems(error: ValidationError) -> str:
    return "; ".join(
        f"{'.'.join(map(str, item['loc']))}: {item['msg']}" if item["loc"] else item["msg"]
        for item in first_errors(error)[:5]
    )


def build(model: Any, values: dict[str, Any], reader: str) -> Any:
    """An instance of a schema other than the state's own."""
    try:
        if (quick := quick_validator(model)) is not None:
            return quick.validate_python(values, by_name=True)
        return model.model_validate(values, by_name=True)
    except ValidationError as error:
        message = (
            f"{reader} does not fit {model.__name__} ({problems(error)}). Pass or write those "
            "fields first, or give them defaults."
        )
        raise explain(InvalidState, error, message) from None


class Validator:
    """Validates the fields that changed, then the model as a whole.

    A required field in `may_lack` can be absent until a node writes it: the input has a schema of
    its own, or the field does not last. The model's own validators wait until nothing is absent.
    """

    Error = ValidationError

    def __init__(
        self, model: type[BaseModel], managed: tuple[str, ...], may_lack: tuple[str, ...]
    ) -> None:
        self.model = model
        self.names = tuple(name for name in model.model_fields if name not in managed)
        self._managed = dict.fromkeys(managed, 0)
        fields = model.model_fields
        self._may_lack = [n for n in self.names if n in may_lack and fields[n].is_required()]
        self._whole = self._derive({})
        decorators = model.__pydantic_decorators__
        self.may_edit = bool(decorators.model_validators or model.__pydantic_post_init__)
        # Whether one field's value can depend on another's.
        self.links_fields = self.may_edit or "with-info" in repr(model.__pydantic_core_schema__)
        checked = {
            name for code in decorators.field_validators.values() for name in code.info.fields
        }
        self.with_own_code = {  # the fields that a validator of the user's gets whole
            name
            for name, info in fields.items()
            if {name, "*"} & checked or any(hasattr(note, "func") for note in info.metadata)
        }
        is_frozen = model.model_config.get("frozen") or any(f.frozen for f in fields.values())
        self.checks_fields_apart = not (self.links_fields or is_frozen or self._may_lack)

    @cached_property
    def _fields_only(self) -> type[BaseModel]:
        skip: Any = classmethod(lambda _, data: data)
        names = self.model.__pydantic_decorators__.model_validators
        return self._derive({name: model_validator(mode="before")(skip) for name in names})

    def _derive(self, namespace: dict[str, Any]) -> type[BaseModel]:
        for name in self.names:
            namespace[f"_trust_{name}"] = field_validator(name, mode="wrap")(_unless_trusted(name))
        namespace["__module__"] = self.model.__module__
        metaclass: Any = type(self.model)
        derived: type[BaseModel] = metaclass(self.model.__name__, (self.model,), dict(namespace))
        generic = self.model.__pydantic_generic_metadata__
        if not derived.__pydantic_complete__ and (origin := generic["origin"]):
            # pydantic cannot subclass `Tree[int]` if it holds itself, but it can `Tree`.
            derived = metaclass(origin.__name__, (origin,), namespace)[generic["args"]]
        return derived

    def check_apart(self, values: dict[str, Any], written: Iterable[str]) -> dict[str, Any]:
        """Just the written fields, coerced, at a cost that does not grow with the model."""
        scratch = self.model.__new__(self.model)
        extra: Any = {} if self.model.model_config.get("extra") == "allow" else None
        object.__setattr__(scratch, "__pydantic_fields_set__", set())
        object.__setattr__(scratch, "__pydantic_extra__", extra)
        for name in written:
            if name in self.names:
                self.model.__pydantic_validator__.validate_assignment(
                    scratch, name, values[name], by_name=True
                )
        return vars(scratch)

    def check(
        self, values: dict[str, Any], trusted: Mapping[str, Any], *, whole: bool
    ) -> dict[str, Any]:
        """The model's fields, coerced and with defaults. Raises pydantic's error."""
        if not self.may_edit:
            return self._check(values, trusted, whole)
        # The model's own code gets copies, since the last snapshot shares these values.
        copies = copy_items(dict(trusted))
        checked = self._check({**values, **copies}, copies, whole)
        for name, value in checked.items():
            if value is copies.get(name, MISSING) and looks_same(value, trusted[name]):
                checked[name] = trusted[name]
        return checked

    def _check(
        self, values: dict[str, Any], trusted: Mapping[str, Any], whole: bool
    ) -> dict[str, Any]:
        absent = {name: MISSING for name in self._may_lack if name not in values}
        data = {name: values[name] for name in self.names if name in values}
        data |= self._managed | absent
        model = self._whole if whole and not absent else self._fields_only
        token = _TRUSTED.set(trusted)
        try:
            validator = quick_validator(model) or model.__pydantic_validator__
            checked: dict[str, Any] = vars(validator.validate_python(data, by_name=True))
        finally:
            _TRUSTED.reset(token)
        if absent or len(checked) != len(self.names):
            return {name: checked[name] for name in self.names if name not in absent}
        return checked

    def explain(self, error: ValidationError, writers: str, step: int) -> Exception:
        message = (
            f"What {writers} wrote in step {step} does not fit {self.model.__name__} "
            f"({problems(error)}). Write a valid value, or change the model."
        )
        return explain(InvalidState, error, message)


def _unless_trusted(name: str) -> Callable[[Any, Callable[[Any], Any]], Any]:
    trusted = _TRUSTED.get

    def validate(value: Any, handler: Callable[[Any], Any]) -> Any:
        return value if trusted().get(name, MISSING) is value else handler(value)

    return validate


validator_for = lru_cache(maxsize=512)(Validator)
