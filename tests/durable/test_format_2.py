"""Threads saved in format 2. Every later version must pass this on the same files."""

import shutil
from collections import Counter

import pytest

from tests.durable.format_2.make import POSTGRES_DUMP, SQLITE_FILE, build_payments
from tests.durable.kit import open_saver
from tests.durable.test_format_1 import (  # noqa: F401 (the same threads are here too)
    test_a_thread_paused_in_a_subgraph_opens_and_resumes,
    test_a_thread_updated_at_a_breakpoint_opens_and_resumes,
)
from tests.recovery.kit import recover


@pytest.fixture(params=["sqlite", "postgres"])
def old_saver(request, tmp_path):
    if request.param == "sqlite":
        address = str(shutil.copy(SQLITE_FILE, tmp_path))
    else:
        address = request.getfixturevalue("postgres_dsn")
        request.getfixturevalue("postgres_server").sql(POSTGRES_DUMP.read_text("utf-8"), address)
    with open_saver(address) as saver:
        yield saver


async def test_a_stopped_thread_keeps_its_approval_and_its_callers_breakpoint(old_saver):
    calls = Counter()
    assert (await recover(build_payments(old_saver, calls)), calls) == (["interrupted"], {"pay": 1})
