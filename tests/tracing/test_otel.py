import asyncio
import sys
from types import SimpleNamespace

import pytest
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.trace import StatusCode, get_current_span

from bsp_async import START
from bsp_async.tracing import OpenTelemetryObserver

from .graphs import THREAD, everything, wired
from .scripted import Job, play


@pytest.fixture
def otel(caplog):
    exporter, reader, tracers = InMemorySpanExporter(), InMemoryMetricReader(), TracerProvider()
    tracers.add_span_processor(SimpleSpanProcessor(exporter))
    observer = OpenTelemetryObserver(
        tracer_provider=tracers, meter_provider=MeterProvider([reader])
    )
    yield SimpleNamespace(
        observer=observer,
        span=tracers.get_tracer("app").start_as_current_span,
        spans=exporter.get_finished_spans,
        reader=reader,
    )
    assert caplog.get_records("call") == [], "the observer or the SDK complained"


def paths(spans):
    by_id = {span.context.span_id: span for span in spans}

    def path(span):
        return f"{path(by_id[span.parent.span_id])} > {span.name}" if span.parent else span.name

    return {path(span) for span in spans}


def named(otel, name):
    return sorted((span for span in otel.spans() if span.name == name), key=lambda s: s.start_time)


@pytest.mark.parametrize("is_sync_call", [False, True])
async def test_spans_nest_from_the_caller_down_to_those_made_in_a_node(otel, is_sync_call):
    async def on_loop(state):
        await asyncio.sleep(0)
        with otel.span("query"):
            await asyncio.sleep(0)

    def on_thread(state):
        with otel.span("file"):
            pass

    child = wired((START, "inner"), inner=on_loop).compile(name="child")
    builder = wired(
        (START, "a"), (START, "b"), (START, "c"), a=(on_loop, {"timeout": 60}), b=on_thread, c=child
    )
    graph = builder.compile(name="top", observers=[otel.observer])
    with otel.span("request") as request:
        graph.invoke({}) if is_sync_call else await graph.ainvoke({})
        assert get_current_span() is request
    step = "request > run top > step"
    assert {path for path in paths(otel.spans()) if path.endswith(("query", "file"))} == {
        f"{step} > node a > query",
        f"{step} > node b > file",
        f"{step} > node c > run child > step > node inner > query",
    }


async def test_concurrent_runs_keep_their_own_traces(otel):
    both = asyncio.Barrier(2)

    async def meets(state):
        await both.wait()

    graph = wired((START, "a"), a=meets).compile(observers=[otel.observer])

    async def request(name):
        with otel.span(name):
            await graph.ainvoke({})

    await asyncio.gather(request("one"), request("two"))
    assert paths(otel.spans()) >= {f"{name} > run graph > step > node a" for name in ("one", "two")}


async def test_each_attempt_has_a_span_and_only_a_failure_is_an_error(otel):
    await everything().ainvoke({"topic": "private"}, THREAD, observers=[otel.observer])

    def attempts(node):
        spans = named(otel, f"node {node}")
        return [(s.attributes["bsp_async.kind"], s.attributes["bsp_async.status"]) for s in spans]

    assert attempts("flaky") == [("first", "failed"), ("retry", "done")]
    assert attempts("laggard") == [("first", "cancelled"), ("hedge", "done")]
    assert attempts("approve") == [("first", "interrupted")]
    [error] = [span for span in otel.spans() if span.status.status_code is StatusCode.ERROR]
    assert error.events[0].attributes["exception.type"] == "ConnectionError"
    assert "run everything > node early" in paths(otel.spans())
    assert [event.name for event in named(otel, "step")[0].events] == ["checkpoint"]
    exported = "".join(span.to_json() for span in otel.spans())
    assert "private" not in exported and "Hire?" not in exported


async def test_a_failure_marks_its_attempt_step_and_run(otel):
    with pytest.raises(ZeroDivisionError):
        await wired((START, "a"), a=lambda _: 1 / 0).compile(observers=[otel.observer]).ainvoke({})
    assert {span.name: span.attributes["error.type"] for span in otel.spans()} == dict.fromkeys(
        ("node a", "step", "run graph"), "ZeroDivisionError"
    )


def test_metrics_give_step_time_and_barrier_wait_in_seconds(otel):
    play(otel.observer, [Job("quick", 1), Job("slow", 5)], [Job("alone", 2)])
    [scope] = otel.reader.get_metrics_data().resource_metrics[0].scope_metrics
    points = {metric.name: metric.data.data_points for metric in scope.metrics}
    [steps] = points["bsp_async.step.duration"]
    assert (steps.count, steps.sum, steps.explicit_bounds[0]) == (2, 7, 0.001)
    waits = {p.attributes["bsp_async.node"]: p.sum for p in points["bsp_async.barrier.wait"]}
    assert waits == {"quick": 4, "slow": 0}
    assert named(otel, "step")[0].attributes["bsp_async.straggler"] == "slow"


def test_a_step_says_how_long_its_last_task_was_queued_and_what_its_lead_was(otel):
    play(otel.observer, [Job("a", 1), Job("b", 4), Job("c", 2, queued=3)])
    attributes = named(otel, "step")[0].attributes
    assert [attributes[f"bsp_async.{name}"] for name in ("queued", "lead")] == [3, 1]


async def test_with_no_sdk_set_up_it_does_nothing(caplog):
    graph = wired((START, "a")).compile(observers=[OpenTelemetryObserver()])
    assert (await graph.ainvoke({}), caplog.records) == ({"log": ["a"]}, [])


def test_without_the_extra_it_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "opentelemetry", None)
    with pytest.raises(ImportError, match=r"pip install '\.\[otel\]'"):
        OpenTelemetryObserver()
