"""Whatever is public is kept forever, so every public name is listed here on purpose."""

import importlib
import inspect
import pkgutil
import subprocess
import sys
from pathlib import Path

import pytest

import bsp_async

ERRORS = """
    ArgumentTypeError CheckpointError EmptyInputError GraphError GraphRecursionError
    InvalidArgumentError InvalidGraphError InvalidResumeError InvalidRouteError InvalidUpdateError
    LeaseLostError MissingActionError NoCheckpointerError NodeCancelledError NodeTimeoutError
    NotSupportedError OutsideRunError ReducerTypeError ReplayGapError RunCancelledError
    RunCrashedError InterruptTimeoutError QueueFullError RunFailedError
    RunStoppedError RunnerClosedError RunnerFullError SerializationError StateValidationError
    StreamOverflowError ThreadBusyError
"""
WARNINGS = """
    BlockedLoopWarning GraphWarning StateMutationWarning UnevenJoinWarning UnfinishedJoinWarning
    UnknownKeyWarning
"""
PUBLIC = {
    "bsp_async": f"""
        StateGraph CompiledStateGraph AsyncStream GraphOutput START END Send Command Overwrite
        interrupt Interrupt StateSnapshot StateUpdate PregelTask
        entrypoint task get_store CachePolicy EphemeralValue UntrackedValue
        Runtime ExecutionInfo StreamWriter get_runtime get_config get_stream_writer
        RemainingSteps IsLastStep RetryPolicy TimeoutPolicy HedgePolicy Quorum NodeError
        QueuedRun Signal
        Runner Run RunEvent MessagesState add_messages REMOVE_ALL_MESSAGES {ERRORS} {WARNINGS}
    """,
    "bsp_async.cache": "BaseCache InMemoryCache",
    "bsp_async.prebuilt": """
        ToolNode tools_condition ToolInvocationError InjectedState InjectedStore ToolRuntime
    """,
    "bsp_async.checkpoint": """
        BaseCheckpointSaver InMemorySaver SqliteSaver PostgresSaver SaverConformance Converter
        CheckpointRow Lease RecordRow Stored ThreadInfo ThreadRow ThreadStatus
    """,
    "bsp_async.compat": "install",
    "bsp_async.executors": "Executor ProcessExecutor DaskExecutor WorkerLostError",
    "bsp_async.tracing": """
        Observer Timeline OpenTelemetryObserver Event Trigger RunInfo StepInfo TaskInfo AttemptInfo
        RunStarted StepStarted AttemptStarted AttemptEnded TaskEnded BarrierPassed CheckpointSaved
        StepEnded RunEnded
    """,
    "bsp_async.web": "graph_router EventStreamResponse",
}
MEMBERS = {
    "StateGraph": """
        add_node add_edge add_conditional_edges add_sequence set_entry_point set_finish_point
        set_conditional_entry_point set_node_defaults compile
    """,
    "CompiledStateGraph": """
        name checkpointer with_config get_graph invoke ainvoke stream astream batch abatch
        batch_as_completed abatch_as_completed get_state aget_state get_state_history
        aget_state_history update_state aupdate_state bulk_update_state abulk_update_state
        signal asignal get_signals aget_signals
        store builder copy cache clear_cache aclear_cache get_subgraphs aget_subgraphs
        InputType OutputType input_schema output_schema get_input_schema get_output_schema
        get_input_jsonschema get_output_jsonschema get_context_jsonschema get_config_jsonschema
        config_specs get_name astream_events as_tool pipe pick assign bind map transform atransform
        with_retry with_fallbacks with_listeners with_alisteners with_types
    """,
    "AsyncStream": "aclose",
    "Runtime": """
        context store previous stream_writer execution_info idempotency_key heartbeat once once_sync
        sleep sleep_sync
    """,
    "Runner": "runs start recover submit find watch aclose",
    "QueuedRun": "status wait result cancel",
    "StreamWriter": "send",
}


def public_modules(package):
    yield package.__name__
    for found in pkgutil.iter_modules(getattr(package, "__path__", [])):
        if not found.name.startswith("_"):
            yield from public_modules(importlib.import_module(f"{package.__name__}.{found.name}"))


def test_no_other_module_is_public():
    assert sorted(public_modules(bsp_async)) == sorted(PUBLIC)


@pytest.mark.parametrize("name", PUBLIC)
def test_a_module_exports_exactly_its_listed_names(name):
    module = importlib.import_module(name)
    assert sorted(module.__all__) == sorted(PUBLIC[name].split())
    assert [export for export in module.__all__ if not hasattr(module, export)] == []
    ours = {
        key
        for key, value in vars(module).items()
        if not (key.startswith("_") or inspect.ismodule(value))
        and getattr(value, "__module__", "").startswith("bsp_async")
    }
    assert ours <= set(module.__all__)


@pytest.mark.parametrize("name", MEMBERS)
def test_a_class_shows_exactly_its_listed_members(name):
    shown = [member for member in dir(getattr(bsp_async, name)) if not member.startswith("_")]
    assert shown == sorted(MEMBERS[name].split())


def test_errors_and_warnings_derive_from_their_bases():
    for names, base in ((ERRORS, bsp_async.GraphError), (WARNINGS, bsp_async.GraphWarning)):
        assert [n for n in names.split() if not issubclass(getattr(bsp_async, n), base)] == []


def test_the_reference_mentions_every_name():
    docs = Path(__file__).parent.parent / "docs"
    page = "".join((docs / name).read_text(encoding="utf-8") for name in ("api.md", "errors.md"))
    assert [name for name in bsp_async.__all__ if f"`{name}" not in page] == []


@pytest.mark.parametrize(
    "path",
    [
        *("_control.Send", "_errors.ThreadBusyError", "_policies.RetryPolicy"),
        *("_runtime.ExecutionInfo", "_messages.add_messages", "_observer.RunStarted"),
    ],
)
def test_a_public_name_is_pickled_as_in_the_first_release(path):
    module, name = path.split(".")
    data = f"cbsp_async.{module}\n{name}\np0\n.".encode()
    code = f"import pickle; assert pickle.dumps(pickle.loads({data}), 0) == {data}"
    subprocess.run([sys.executable, "-c", code], check=True)
