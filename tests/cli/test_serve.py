import os
import re
import signal
import socket
import subprocess
import sys
from contextlib import contextmanager

import httpx
import pytest

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs 127.0.0.2 and SIGINT")


@contextmanager
def serving(*arguments, **variables):
    command = [sys.executable, "-m", "bsp_async", "serve", *arguments, "--port", "0"]
    environment = {**os.environ, **variables}
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, env=environment) as process:
        try:
            url = re.fullmatch(r"Serving '\w+' at (.*)\n", process.stderr.readline())[1]
            with httpx.Client(base_url=url, trust_env=False, timeout=60) as client:
                yield client
            process.send_signal(signal.SIGINT)
            assert "Traceback" not in process.communicate(timeout=60)[1]
        finally:
            process.kill()


def test_it_serves_on_the_loopback_address_and_saves_to_db(cli):
    with serving("flows.py:asks", "--db", "t.db") as client:
        assert client.base_url.host == "127.0.0.1"
        assert "Hire?" in client.post("/threads/t/runs", json={"input": {}}).text
        assert client.get("/threads/t", headers={"Host": "other.test"}).status_code == 400
    assert cli("run flows.py:asks --db t.db --thread t --resume ok --json").json["answer"] == "ok"


def test_it_lists_threads_and_takes_signals_only_if_asked(project):
    with serving("flows.py:asks") as client:
        assert client.get("/threads").status_code == 404
        assert client.get("/threads/t/signals").status_code == 501
    with serving("flows.py:asks", "--list-threads", "--signals") as client:
        client.post("/threads/t/runs", json={"input": {}})
        assert "Hire?" in client.get("/threads?status=interrupted").text
        assert client.get("/threads/t/signals").json() == {"signals": []}


def test_on_another_address_every_path_needs_the_token(project):
    with serving("flows.py:graph", "--host", "127.0.0.2", BSP_ASYNC_TOKEN="s3cret") as client:
        for header in ("", "Bearer wrong", "Bearer", "Basic s3cret"):
            headers = {"Authorization": header}
            assert client.post("/runs", json={"input": {}}, headers=headers).status_code == 401
            assert client.get("/openapi.json", headers=headers).status_code == 401
        answer = client.post(
            "/runs", json={"input": {}}, headers={"Authorization": "Bearer s3cret"}
        )
        assert '"score":65' in answer.text


def test_it_refuses_to_start_with_one_line(cli):
    assert "needs a token" in cli("serve flows.py:graph --host 127.0.0.2").complaint
    assert "not empty" in cli("serve flows.py:graph --host 127.0.0.2 --token ''").complaint
    assert "not a SQLite file" in cli("serve flows.py:graph --db flows.py --port 0").complaint
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert (
            "already in use"
            in cli(f"serve flows.py:graph --port {taken.getsockname()[1]}").complaint
        )
