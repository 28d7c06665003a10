"""Checks an answer before its run starts, while a stream or a 202 can still be a 422."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any

from pydantic import ValidationError

from .._features.response_schemas import schema_behind
from .._journal.answers import is_by_id
from .._state import answers
from .._state.json_answers import marked
from .._types.control import Interrupt
from ._problems import faults_of, invalid, invalid_fields


def check_answer(resume: Any, asked: Collection[Interrupt]) -> list[tuple[Interrupt, Any]]:
    """Refuse a bad answer. Returns those that only their node can judge, with their questions."""
    by_id = {question.id: question for question in asked}
    if is_by_id(resume):
        pairs = [(by_id[key], resume[key], f"resume.{key}") for key in resume if key in by_id]
    elif len(by_id) > 1:
        raise invalid("resume", 'Several questions are open. Send {"<interrupt id>": answer}')
    else:
        pairs = [(question, resume, "resume") for question in asked]
    faults: list[tuple[str, str]] = []
    unjudged = []
    for question, answer, field in pairs:
        if question.response_schema is None:
            continue
        if (schema := schema_behind(question)) is None:
            unjudged.append((question, answer))
            continue
        try:
            answers.validate(schema, marked(answer), "The run")
        except ValidationError as error:
            faults += faults_of(error, field)
        except Exception:  # such as a validator that works only inside its node
            unjudged.append((question, answer))
    if faults:
        raise invalid_fields(faults)
    return unjudged


def looks_wrong(question: Interrupt, answer: Any) -> bool:
    """By the question's JSON Schema. That is no proof: the type behind it may take the answer."""
    try:
        answers.validate(question.response_schema, answer, "The run")
    except Exception:
        return True
    return False
