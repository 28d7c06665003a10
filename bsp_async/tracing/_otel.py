"""`OpenTelemetryObserver`: a span for each run, step and attempt, and metrics for the barrier."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from .._types import observer as o
from .._types.errors import needs_extra

if TYPE_CHECKING:
    from opentelemetry.metrics import MeterProvider
    from opentelemetry.trace import Span, TracerProvider

# The default buckets suit milliseconds, and these are seconds.
_BUCKETS = (0.001, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 120, 300)


@dataclass(slots=True)
class _Run:
    span: Span
    step: Span | None = None
    step_started: float = 0.0
    arrivals: list[o.TaskEnded] = field(default_factory=list)  # at the step's barrier


class OpenTelemetryObserver:
    """Uses the global providers unless given others. It exports no state, only names and errors."""

    def __init__(
        self,
        *,
        tracer_provider: TracerProvider | None = None,
        meter_provider: MeterProvider | None = None,
    ) -> None:
        try:
            from opentelemetry import context, metrics, trace
        except ImportError as error:
            text = needs_extra("OpenTelemetryObserver", "opentelemetry-api", "otel")
            raise ImportError(text) from error
        self._context, self._trace = context, trace
        self._tracer = trace.get_tracer("bsp_async", tracer_provider=tracer_provider)
        meter = metrics.get_meter("bsp_async", meter_provider=meter_provider)
        self._step_time, self._barrier_wait = (
            meter.create_histogram(name, "s", about, explicit_bucket_boundaries_advisory=_BUCKETS)
            for name, about in (
                ("bsp_async.step.duration", "A superstep, from its start to its checkpoint"),
                ("bsp_async.barrier.wait", "How long a finished task waited for its step's last"),
            )
        )
        self._runs: dict[o.RunInfo, _Run] = {}
        self._attempts: dict[o.AttemptInfo, tuple[Span, Any]] = {}

    def on_event(self, event: o.Event, /) -> None:
        match event:
            case o.AttemptStarted():
                self._start_attempt(event.attempt)
            case o.AttemptEnded():
                span, token = self._attempts.pop(event.attempt)
                self._context.detach(token)
                if event.error is not None:
                    span.record_exception(event.error)
                self._end(span, event)
            case o.TaskEnded() if event.status in ("done", "failed", "interrupted"):
                self._runs[event.task.step.run].arrivals.append(event)
            case o.StepStarted():
                self._start_step(event)
            case o.CheckpointSaved():
                run = self._runs[event.run]
                (run.step or run.span).add_event(
                    "checkpoint", _named(step=event.step, checkpoint_id=event.checkpoint_id)
                )
            case o.StepEnded():
                self._end_step(event)
            case o.RunStarted():
                # Under the current span: the caller's, or for a subgraph that of its attempt.
                attributes = _named(graph=event.run.graph, thread_id=event.run.thread_id)
                span = self._tracer.start_span(f"run {event.run.graph}", attributes=attributes)
                self._runs[event.run] = _Run(span)
            case o.RunEnded():
                self._end(self._runs.pop(event.run).span, event)

    def _start_step(self, event: o.StepStarted) -> None:
        step = event.step
        run = self._runs[step.run]
        attributes = _named(graph=step.run.graph, step=step.number, tasks=len(event.tasks))
        under = self._trace.set_span_in_context(run.span)
        run.step = self._tracer.start_span("step", under, attributes=attributes)
        run.step_started, run.arrivals = event.time, []

    def _start_attempt(self, attempt: o.AttemptInfo) -> None:
        run = self._runs[attempt.run]
        # An early attempt's step has no span yet, and may never have one.
        parent = run.span if attempt.is_early else run.step or run.span
        attributes = _named(
            graph=attempt.run.graph,
            step=attempt.step,
            node=attempt.node,
            task_id=attempt.task_id,
            attempt=attempt.number,
            kind=attempt.kind,
            early=attempt.is_early,
        )
        under = self._trace.set_span_in_context(parent)
        span = self._tracer.start_span(f"node {attempt.node}", under, attributes=attributes)
        self._attempts[attempt] = span, self._context.attach(self._trace.set_span_in_context(span))

    def _end_step(self, event: o.StepEnded) -> None:
        run, graph = self._runs[event.step.run], event.step.run.graph
        span, run.step = run.step, None
        assert span is not None
        self._step_time.record(
            event.time - run.step_started, _named(graph=graph, status=event.status)
        )
        if len(run.arrivals) > 1:
            first, runner_up, last = run.arrivals[0], *run.arrivals[-2:]
            span.set_attributes(
                _named(
                    straggler=last.task.node,
                    barrier_wait=last.time - first.time,
                    lead=last.time - runner_up.time,
                    queued=sum((until - since for _, since, until in last.queued), 0.0),
                )
            )
            for arrival in run.arrivals:
                idle = last.time - arrival.time
                self._barrier_wait.record(idle, _named(graph=graph, node=arrival.task.node))
        self._end(span, event)

    def _end(self, span: Span, event: o.AttemptEnded | o.StepEnded | o.RunEnded) -> None:
        span.set_attributes(_named(status=event.status))
        if event.error is not None:
            kind = type(event.error).__qualname__
            span.set_attribute("error.type", kind)
            span.set_status(self._trace.StatusCode.ERROR, kind)
        span.end()


def _named(**values: Any) -> dict[str, Any]:
    return {f"bsp_async.{name}": value for name, value in values.items() if value is not None}
