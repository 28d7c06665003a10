"""LangGraph's SQLite file has ours beside it. A program that deletes the one has missed the other.

That shows when LangGraph comes to make its tables, which it does on first use.
"""

from __future__ import annotations

import logging
import sqlite3
import warnings
from contextlib import closing, suppress
from functools import wraps
from inspect import iscoroutinefunction
from pathlib import Path
from typing import Any

from ..._types.errors import GraphWarning

SUFFIX = ".bsp"
_FILE_IF_BLANK = """
    SELECT file FROM pragma_database_list WHERE name = 'main' AND file != ''
    AND NOT EXISTS (SELECT 1 FROM sqlite_master WHERE name = 'checkpoints')
"""


def checked_setup(theirs: Any) -> Any:
    def setup(saver: Any) -> None:
        blank = () if saver.is_setup else saver.conn.execute(_FILE_IF_BLANK).fetchall()
        left = _with_threads_beside(blank)
        theirs(saver)
        _warn(left)

    async def async_setup(saver: Any) -> None:
        left = []
        if not saver.is_setup:
            async with saver.lock:
                left = _with_threads_beside(await _blank_files(saver.conn))
        await theirs(saver)
        _warn(left)

    return wraps(theirs)(async_setup if iscoroutinefunction(theirs) else setup)


async def _blank_files(connection: Any) -> Any:
    with suppress(ValueError):
        return await connection.execute_fetchall(_FILE_IF_BLANK)
    await connection  # it was never opened
    return await connection.execute_fetchall(_FILE_IF_BLANK)


def _with_threads_beside(rows: Any) -> list[str]:
    files = []
    for (file,) in rows:
        uri = f"{Path(file + SUFFIX).as_uri()}?mode=rw"  # which makes no file
        with suppress(sqlite3.Error), closing(sqlite3.connect(uri, uri=True)) as ours:
            files += [file for _ in ours.execute("SELECT 1 FROM bsp_checkpoints LIMIT 1")]
    return files


def _warn(files: list[str]) -> None:
    for file in files:
        text = (
            f"{file} is new, but {file}{SUFFIX} beside it holds threads from before, and they go "
            "on. bsp_async keeps its threads there. To start afresh, delete both files."
        )
        logging.getLogger("bsp_async").warning(text)
        warnings.warn(text, GraphWarning, stacklevel=1)
