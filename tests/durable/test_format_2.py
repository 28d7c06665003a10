"""Threads saved in format 2. Every later version must pass this on the same files."""

from collections import Counter

import pytest

from tests.durable.format_2 import make
from tests.durable.kit import copy_of, open_saver
from tests.durable.test_format_1 import (  # noqa: F401 (the same threads are here too)
    test_a_thread_paused_in_a_subgraph_opens_and_resumes,
    test_a_thread_updated_at_a_breakpoint_opens_and_resumes,
)
from tests.recovery.kit import recover


@pytest.fixture(params=["sqlite", "postgres"])
def old_saver(request):
    with open_saver(copy_of(make, request.param, request)) as saver:
        yield saver


async def test_a_stopped_thread_keeps_its_approval_and_its_callers_breakpoint(old_saver):
    calls = Counter()
    graph = make.build_payments(old_saver, calls)
    assert (await recover(graph), calls) == (["interrupted"], {"pay": 1})
