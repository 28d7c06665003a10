"""A recorded error names what really went wrong, and where."""

import asyncio
import json
import re
from pathlib import Path

import pytest

from bsp_async import START
from bsp_async.executors import ProcessExecutor
from bsp_async.tracing import Timeline

from .graphs import wired


def parses(state):
    json.loads("{secret")


def place(function, offset=1, file=__file__):
    return f"  at {file}:{function.__code__.co_firstlineno + offset} in {function.__name__}"


async def error_lines(node, patches=True, **options):
    graph = wired((START, "a"), a=(node, options)).compile()
    with pytest.raises(Exception):  # noqa: B017
        await graph.ainvoke({}, observers=[timeline := Timeline(patches=patches)])
    return re.split(r"Lookahead.*\n", str(timeline))[1].splitlines()


async def test_the_place_is_the_users_own_line_and_not_a_librarys():
    headline, where = await error_lines(parses)
    assert headline.startswith("JSONDecodeError: Expecting property name")
    assert where == place(parses)


async def test_without_patches_there_is_no_message_and_no_folder():
    where = place(parses, file=Path(__file__).name)
    assert await error_lines(parses, patches=False) == ["JSONDecodeError", where]


async def test_the_place_may_be_in_another_process():
    with ProcessExecutor(1) as pool:
        assert (await error_lines(parses, executor=pool))[1] == place(parses)


async def test_a_timeout_shows_where_the_node_was_waiting():
    async def hangs(state):
        await asyncio.Event().wait()

    assert (await error_lines(hangs, timeout=0.01))[1] == place(hangs)


async def test_a_group_leads_with_its_members_however_deep():
    async def fails():
        raise KeyError("price")

    async def gathers(state):
        async with asyncio.TaskGroup(), asyncio.TaskGroup() as inner:
            inner.create_task(fails())

    lines = await error_lines(gathers)
    assert lines[:2] == ["KeyError: 'price'", place(fails)]
    assert lines[2].startswith("inside ExceptionGroup")


async def test_a_large_group_is_cut_short_but_keeps_its_odd_one_out():
    def fails(state):
        raise ExceptionGroup("batch", [*(OSError(n) for n in range(500)), KeyError("price")])

    lines = await error_lines(fails)
    assert lines[:2] == ["OSError: 0", "KeyError: 'price'"]
    assert lines[10:] == [
        "and 491 more",
        "inside ExceptionGroup: batch (501 sub-exceptions)",
        place(fails),
    ]


@pytest.mark.parametrize("link", ["caused by", "while handling", None])
async def test_an_error_is_followed_by_the_one_behind_it_unless_that_is_suppressed(link):
    def wraps(state):
        try:
            parses(state)
        except ValueError as error:
            if link == "while handling":
                raise LookupError  # noqa: B904
            raise LookupError from (error if link else None)

    behind = [line.partition(":")[0] for line in (await error_lines(wraps))[2::2]]
    assert behind == ([f"{link} JSONDecodeError"] if link else [])


async def test_a_member_raised_from_its_own_group_is_shown_once():
    def unwraps(state):
        member = KeyError("price")
        raise member from ExceptionGroup("batch", [member])

    assert (await error_lines(unwraps)).count("KeyError: 'price'") == 1
