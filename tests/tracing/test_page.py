"""The saved page in Chromium. Starting a browser is slow, so these tests share one."""

import asyncio
import re

import pytest
import pytest_asyncio

from bsp_async import START, Command, Send, StateGraph
from bsp_async.tracing import Timeline
from tests.browser import browser_page

from .graphs import (
    AT_ONCE,
    THREAD,
    Log,
    everything,
    fails_once,
    fan_out,
    uneven,
    wired,
    with_lookahead,
)
from .scripted import Job, in_a_queue, scripted

pytestmark = pytest.mark.asyncio(loop_scope="module")

ODD_TEXT = [
    "</script><script>document.title='ran'</script>",
    "<img src=x onerror=\"document.title='ran'\">",
    "<!--<script>",
    "评审 \"quoted\" 'too' &amp; $style ${script} \u2028 \\",
    "__proto__",
]


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def page():
    async with browser_page(viewport={"width": 1300, "height": 700}) as page:
        page.set_default_timeout(30_000)
        yield page


@pytest.fixture
def show(page, tmp_path):
    """Opens a timeline, or a graph's run. The page may load nothing else, and report no error."""
    path, requests, errors = tmp_path / "timeline.html", [], []
    listeners = {
        "request": lambda request: requests.append(request.url),
        "console": lambda message: errors.append(message.text),
        "pageerror": lambda error: errors.append(error),
    }

    async def show(subject, *call, **options):
        timeline = subject
        if not isinstance(subject, Timeline):
            await subject.ainvoke(*call or [{}], observers=[timeline := Timeline(**options)])
        timeline.save(path)
        await page.goto(path.as_uri())
        return timeline

    for name, listener in listeners.items():
        page.on(name, listener)
    yield show
    for name, listener in listeners.items():
        page.remove_listener(name, listener)
    assert (set(requests), errors) == ({path.as_uri()}, [])


def row(page, name):
    return page.locator(".row.task", has=page.locator(f".name:text-is('{name}')"))


async def details(page):
    return await page.locator("#details").text_content()


async def test_bars_and_idle_time_are_drawn_to_scale(page, show):
    await show(scripted([Job("a1", 5), Job("b1", 1)], [Job("a2", 1, "a1"), Job("b2", 3, "b1")]))
    axis = await page.locator("#axis").bounding_box()

    async def seconds(name, part):
        box = await row(page, name).locator(part).bounding_box()
        edges = box["x"] - axis["x"], box["x"] + box["width"] - axis["x"]
        return pytest.approx([8 * edge / axis["width"] for edge in edges], abs=0.02)

    assert await seconds("b1", ".bar") == [0, 1]
    assert await seconds("b1", ".idle") == [1, 5]
    assert await seconds("b2", ".bar") == [5, 8]
    names = page.locator(".row:has(.straggler) .name"), page.locator(".row:has(.critical) .name")
    assert [await found.all_text_contents() for found in names] == [["a1", "b2"], ["a1", "a2"]]
    assert "could save at most2.00 s (25%)" in await page.locator("#figures").text_content()

    await page.mouse.move(axis["x"] + axis["width"] / 2, axis["y"] + 10)
    await page.mouse.down()
    await page.mouse.move(axis["x"] + axis["width"], axis["y"] + 10)
    await page.mouse.up()
    assert await seconds("b2", ".bar") == [2, 8], "zoomed to the second half"
    await page.click("#zoom-fit")
    assert await seconds("b2", ".bar") == [5, 8]


async def test_each_kind_of_attempt_has_its_own_bar(page, show):
    await show(everything(), {"topic": ""}, THREAD)
    for name, bars in {
        "flaky": [".first.failed", ".retry.done"],
        "laggard": [".first.cancelled", ".hedge.done"],
        "early": [".early.done"],
        "approve": [".interrupted"],
        "inner": [".first.done"],
    }.items():
        assert [await row(page, name).locator(f".bar{bar}").count() for bar in bars] == [1] * len(
            bars
        )
    assert await page.locator(".row:has-text('dropped') .name").all_text_contents() == ["search"]
    assert await row(page, "inner").get_attribute("aria-level") == "4"
    assert "'Hire?'" in await details(page)
    await row(page, "team").locator(".twist").click()
    assert await row(page, "inner").count() == 0


async def test_early_starts_that_were_wasted_are_shown(page, show):
    await show(with_lookahead(is_stale=True).compile(), {"topic": "old"})
    assert await row(page, "early").locator(".bar.discarded").count() == 1
    assert await row(page, "early").locator(".bar.done").count() == 1

    started = asyncio.Event()

    async def slow(state):
        await started.wait()
        return {"topic": "new"}

    async def guessed(state):
        started.set()

    early = {"speculative": True}
    edges = (START, "slow"), (START, "quick"), ("quick", "picks")
    builder = wired(*edges, slow=slow, picks=(None, early), guessed=(guessed, early))
    builder.add_conditional_edges("picks", lambda s: "guessed" if s["topic"] == "old" else [])
    await show(builder.compile(), {"topic": "old"})
    assert "not planned" in await row(page, "guessed").text_content()


async def test_clicking_a_task_shows_its_triggers_and_its_patch(page, show):
    await show(uneven().compile())
    await row(page, "report").last.click()
    shown = await details(page)
    for fact in ("an edge from soft in step 2", "step 2, after hard", "log: ['report']"):
        assert fact in shown
    await page.locator("#details").get_by_role("button", name="soft", exact=True).click()
    assert "an edge from check in step 1" in await details(page)
    await page.locator("#scroller").press("ArrowUp")
    assert "an edge from hard in step 1" in await details(page)


async def test_without_patches_a_task_shows_only_the_fields_that_it_wrote(page, show):
    await show(uneven().compile(), patches=False)
    await row(page, "soft").click()
    assert "PatchlogValues were left out." in await details(page)


async def test_names_and_state_are_text_on_the_page_and_in_a_notebook(page, show):
    builder = StateGraph(Log)
    for text in ODD_TEXT:
        builder.add_node(text, lambda _, text=text: {"log": [text + "\ud800"]}).add_edge(
            START, text
        )
    timeline = await show(builder.compile(name=ODD_TEXT[1]))
    assert await page.title() == f"{ODD_TEXT[1]}: timeline"
    notebook = await page.context.browser.new_page()
    await notebook.set_content(timeline._repr_html_())
    for view in (page, notebook.frame_locator("iframe")):
        assert await view.locator("h1").text_content() == ODD_TEXT[1]
        assert await view.locator(".task .name").all_text_contents() == ODD_TEXT
        await view.locator(".task").nth(1).click()
        assert (
            await view.locator("#details pre").text_content()
            == f"log: {[ODD_TEXT[1] + chr(0xD800)]}"
        )
        assert (await view.locator("img").count(), await view.locator("script").count()) == (0, 2)
    assert await notebook.locator("body > *").count() == 1
    await notebook.close()


async def test_ten_thousand_tasks_can_be_browsed_with_few_elements(page, show):
    async def work(number):
        return {"log": [number]}

    builder = wired(("work", "total"), work=work)
    builder.add_conditional_edges(START, lambda _: [Send("work", n) for n in range(10_000)])
    await show(builder.compile())
    assert await row(page, "work").count() == 20
    await row(page, "total").click()
    assert "and 9950 more from work" in await details(page)
    await page.get_by_text("Show all 10,000 tasks").click()
    await page.locator("#scroller").press("End")
    for _ in range(2):
        await page.keyboard.press("ArrowUp")
    assert "log: [9999]" in await details(page)
    assert await page.locator("*").count() < 1000
    await page.fill("#filter", "tot")
    assert await page.locator(".row .name").all_text_contents() == ["Step 2", "total"]


async def test_several_runs_and_none(page, show):
    timeline = await show(Timeline())
    assert "No run recorded yet" in await page.locator("header").text_content()
    for name in ("first", "second"):
        await uneven().compile(name=name).ainvoke({}, observers=[timeline])
    await show(timeline)
    assert "secondrun 2 of 2" in await page.locator("#title").text_content()
    await page.locator(".row.run").first.click()
    assert "firstrun 1 of 2" in await page.locator("#title").text_content()


async def test_a_resumed_thread_opens_on_its_newest_run(page, show):
    graph, timeline = everything(), Timeline()
    for given in ({"topic": ""}, Command(resume="yes")):
        await graph.ainvoke(given, THREAD, observers=[timeline])
    await show(timeline)
    assert "run 2 of 2 \u00b7 done" in await page.locator("#title").text_content()
    assert "Waiting for an answer" not in await details(page)
    await page.locator(".row.run", has_text="paused, then continued").click()
    assert "The thread went on in run 2" in await details(page)


async def found(page, text):
    await page.fill("#filter", text)
    return await page.locator(".task .name").all_text_contents()


async def test_the_filter_finds_mended_failures_errors_and_payloads(page, show):
    await show(everything(), {"topic": ""}, THREAD)
    for text in ("failed", "ConnectionError: RESET", "graphs.py:"):
        assert await found(page, text) == ["flaky"]
    assert await found(page, "true") == ["search"]
    assert await page.locator("#no-match").text_content() == ""
    assert await found(page, ODD_TEXT[1]) == []
    assert (
        await page.locator("#no-match").text_content()
        == f"Nothing matches \u201c{ODD_TEXT[1]}\u201d."
    )

    await show(everything(), {"topic": ""}, THREAD, patches=False)
    assert (await found(page, "failed"), await found(page, "reset")) == (["flaky"], [])
    assert "were not recorded" in await page.locator("#no-match").text_content()


async def test_errors_and_payloads_are_text(page, show):
    async def fails(text):
        raise ExceptionGroup("batch", [ValueError(text)])

    graph = fan_out(fails, ODD_TEXT, error_handler=lambda _: None).compile()
    await show(graph)
    assert f"ValueError: {ODD_TEXT[1]}" in await details(page)
    assert await found(page, "<img") == ["work"]
    await row(page, "work").click()
    assert f"ValueError: {ODD_TEXT[1]}\ninside ExceptionGroup" in await details(page)
    assert (await page.locator("img").count(), await page.title()) == (0, "graph: timeline")


async def critical_parts(page):
    listed = (await details(page)).partition("Critical path")[2]
    return [float(seconds) for seconds in re.findall(r": ([\d.]+) s", listed)]


async def test_queue_time_is_shown_and_the_critical_path_adds_up(page, show):
    await show(scripted(*in_a_queue(*[1] * 9)))
    assert (
        "Critical path7.00 sOf that, queued4.00 s" in await page.locator("#figures").text_content()
    )
    assert await critical_parts(page) == [1, 4, 1, 1]
    assert "The queue: 4.00 s for max_concurrency" in await details(page)
    assert await page.locator(".straggler").count() == 0
    assert "queued 4.00 s" in await page.locator(".row", has_text="last in queue").text_content()

    await show(scripted(*in_a_queue(*[1] * 9, 4)))
    assert "work: 3.00 s after the next task" in await details(page)

    await show(scripted([Job("a", 1)], *([Job("a", n, "a")] for n in range(2, 31))))
    assert "Critical path465.00 s" in await page.locator("#figures").text_content()
    assert sum(await critical_parts(page)) == 465


async def test_retries_do_not_crowd_out_the_slowest_task_nor_it_a_failure(page, show):
    slow_has_ended = asyncio.Event()

    async def work(name, runtime):
        if name == "slow":
            await asyncio.sleep(0.2)
            slow_has_ended.set()
        elif name.startswith("flaky") and runtime.execution_info.node_attempt == 1:
            raise ConnectionError
        elif name == "broken":
            await slow_has_ended.wait()
            raise KeyError

    names = ["slow", *(f"flaky{n}" for n in range(30)), *["quick"] * 30, "broken"]
    graph = fan_out(work, names, retry_policy=AT_ONCE).compile()
    with pytest.raises(KeyError):
        await graph.ainvoke({}, observers=[timeline := Timeline()])
    await show(timeline)
    shown = await page.locator(".task .note").all_text_contents()
    assert (len(shown), shown[0], "'slow'" in shown) == (20, "'broken'", True)
    assert "Failed attemptswork 'broken': KeyError" in await details(page)
    await page.select_option("#sort", "attempts")
    assert await page.locator(".task", has_text="retried").count() == 20


async def test_tasks_can_be_sorted(page, show):
    await show(scripted([Job("a", 1, queued=3), Job("b", 2, queued=2.5), Job("c", 3)]))
    for order, names in {"slowest": "cba", "last": "bac", "queued": "abc", "": "abc"}.items():
        await page.select_option("#sort", order)
        assert "".join(await page.locator(".task .name").all_text_contents()) == names


async def test_a_retry_inside_a_subgraph_marks_its_parent(page, show):
    child = wired((START, "flaky"), flaky=(fails_once(), {"retry_policy": AT_ONCE})).compile()
    await show(wired((START, "team"), team=child).compile())
    await row(page, "team").get_by_text("retried inside").click()
    assert "Failed attempts insideflaky: ConnectionError: reset" in await details(page)
