"""Turns a batch of requests into one statement, and fences the tries that it gives up.

A statement that got no answer may still be on its way, and arrive after later ones: a claim would
then take a free thread for nobody, and a write would undo a newer one. So each try has a random
number. Those given up ride along with every later statement until one is known to have committed
them as void, and the server rolls back a statement whose number is void.
"""

from __future__ import annotations

import json
import secrets
from functools import partial
from typing import Any

from .._requests import Load, Query
from .connections import fetch_prepared
from .database import Database
from .faults import is_refusal
from .functions import CHANGE, LOAD, change_arguments
from .queue_functions import NOW

_SHORTEST_TRY = 0.5


class Sender:
    def __init__(self, database: Database) -> None:
        self.database = database
        self._given_up: set[int] = set()

    async def send(self, requests: list[Any], asked: float) -> list[Any]:
        """An answer for each. A query goes alone, and so does a list of renewals."""
        first, run = requests[0], self.database.run
        if type(first) is Query:
            return [await run(partial(self._query, first), asked)]
        if type(first) is list:  # a silent connection must not cost the leases
            patience = max(min(renewal.seconds for renewal in first) / 4, _SHORTEST_TRY)
            return [await run(partial(self._change, first), asked, patience=patience)]
        return await run(
            partial(self._load if type(first) is Load else self._change, requests), asked
        )

    def _sql(self, template: str) -> str:
        return template.format(now=NOW, schema=f"{self.database.home}.")

    async def _query(self, query: Query, db: Any) -> Any:
        return await db.fetch(self._sql(query.sql), *query.parameters)

    async def _load(self, requests: list[Any], db: Any) -> list[Any]:
        found: list[list[Any]] = [[] for _ in requests]
        sql = self._sql(LOAD)
        for row in await fetch_prepared(db, sql, self.database.home, json.dumps(requests)):
            found[row[0]].append(row[1:])
        return found

    async def _change(self, requests: list[Any], db: Any) -> list[Any]:
        # Every process locks threads in the same order, so batches cannot deadlock.
        order = sorted(range(len(requests)), key=lambda n: requests[n].thread)
        arguments = change_arguments([requests[n] for n in order])
        attempt, voided = secrets.randbits(63), list(self._given_up)
        try:
            [(answers,)] = await fetch_prepared(
                db, self._sql(CHANGE), self.database.home, *arguments, attempt, str(voided)
            )
        except BaseException as error:
            if not is_refusal(error):
                self._given_up.add(attempt)
            raise
        self._given_up.difference_update(voided)
        self.database.has_written = True
        by_position = dict(zip(order, json.loads(answers), strict=True))
        return [by_position[n] for n in range(len(requests))]
