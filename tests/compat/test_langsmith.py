"""LangSmith's environment variables, against a mock of its server."""

import json
import os
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

BUILD = """
import os, sys

def only_the_mock(event, args):
    if event in ("socket.getaddrinfo", "socket.connect"):
        host, port = (args if event == "socket.getaddrinfo" else args[1])[:2]
        if f"http://{host}:{port}" != os.environ["LANGSMITH_ENDPOINT"]:
            print(f"Stopped before reaching {host}:{port}", file=sys.stderr, flush=True)
            os._exit(1)  # LangSmith's thread would catch an error, and try again

sys.addaudithook(only_the_mock)

from bsp_async import START, MessagesState, StateGraph, entrypoint, task

def graph_of(node, name, schema=dict):
    builder = StateGraph(schema).add_node(f"{name}_node", node)
    return builder.add_edge(START, f"{name}_node").compile(name=name)
"""


class LangSmith(BaseHTTPRequestHandler):
    def do_GET(self):
        limits = {"size_limit": 100, "size_limit_bytes": 10**7, "scale_up_nthreads_limit": 1}
        scaling = {"scale_up_qsize_trigger": 1000, "scale_down_nempty_trigger": 4}
        self.answer({"batch_ingest_config": {"use_multipart_endpoint": False, **limits, **scaling}})

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.runs += body.get("post", [])
        self.answer({})

    def answer(self, body):
        data = json.dumps(body).encode()
        self.send_response(200)
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)

    def log_message(self, *args):
        pass


@pytest.fixture
def trace(tmp_path):
    """Runs a program. Gives each traced run as the names that lead to it, and the warnings."""
    server = ThreadingHTTPServer(("127.0.0.1", 0), LangSmith)
    server.runs = []
    thread = threading.Thread(target=server.serve_forever, args=(0.01,))
    thread.start()

    def run(program, tracing="true"):
        env = {  # nothing else, so no proxy, second endpoint or saved profile applies
            **{
                name: os.environ[name]
                for name in ("PYTHONPATH", "SYSTEMROOT")
                if name in os.environ
            },
            "HOME": str(tmp_path),
            "LANGSMITH_TRACING": tracing,
            "LANGSMITH_ENDPOINT": f"http://127.0.0.1:{server.server_port}",
            "LANGSMITH_API_KEY": "none",
        }
        command = [sys.executable, "-c", BUILD + program]
        done = subprocess.run(command, env=env, capture_output=True, text=True, timeout=60)
        assert done.returncode == 0, done.stderr
        names = {run["id"]: run["name"] for run in server.runs}
        paths = [[part[-36:] for part in run["dotted_order"].split(".")] for run in server.runs]
        return sorted("/".join(names[id] for id in path) for path in paths), done.stderr

    yield run
    server.shutdown()
    server.server_close()
    thread.join()


def test_a_run_is_one_tree_whenever_langchain_is_imported(trace):
    paths, warnings = trace("""
graph_of(lambda state: {"x": 1}, "first").invoke({})

from langchain_core.language_models import GenericFakeChatModel
from langchain_core.runnables import RunnableLambda
from langchain_core.tracers.langchain import wait_for_all_tracers
from langsmith import traceable

@traceable
def helper():
    return GenericFakeChatModel(messages=iter(["hi"]), name="model").invoke("hi").content

child = graph_of(lambda state: {"x": helper()}, "child")
list(graph_of(child, "top").stream({}, stream_mode="messages"))
pipe = RunnableLambda(dict, name="head") | graph_of(lambda state: {"x": 1}, "piped")
list(pipe.stream({}, {"run_name": "pipe", "configurable": {"user": "u"}}))
step = task(name="step")(lambda: helper())

@entrypoint()
def flow(given):
    return step().result()

flow.invoke(1)
wait_for_all_tracers()
""")
    leaves = [
        "first/first_node",
        "flow/flow/step/helper/model",
        "pipe/head",
        "pipe/piped/piped_node",
        "top/top_node/child/child_node/helper/model",
    ]
    parts = [leaf.split("/") for leaf in leaves]
    assert paths == sorted({"/".join(p[: n + 1]) for p in parts for n in range(len(p))})
    assert warnings == ""


def test_with_tracing_off_nothing_is_loaded_or_sent(trace):
    program = """
import sys
graph_of(lambda state: {"x": 1}, "g").invoke({})
assert not {"langsmith", "langchain_core"} & sys.modules.keys()
"""
    assert trace(program, tracing="false") == ([], "")


def test_tracing_does_not_change_a_conversation_and_needs_the_extra(trace):
    paths, warnings = trace("""
import sys
graph = graph_of(lambda state: None, "g", MessagesState)
assert type(graph.invoke({"messages": "hi"})["messages"][0]) is dict
sys.modules["langchain_core"] = None
assert graph_of(lambda state: {"x": 1}, "g").invoke({}) == {"x": 1}
""")
    assert paths == []
    assert "from dicts into objects" in warnings
    assert "needs langchain-core. It comes with bsp-async's `langchain` extra" in warnings
