"""examples/order_service, through its routes."""

import runpy
import time
from datetime import timedelta
from typing import TypedDict

import pytest
from fastapi.testclient import TestClient

from benchmarks.harness import ROOT
from bsp_async import START, StateGraph, interrupt
from bsp_async.checkpoint import SqliteSaver

LARGE = {"input": {"email": "ann@example.com", "cents": 90_000}}


@pytest.fixture
def serving(tmp_path):
    create_app = runpy.run_path(str(ROOT / "examples/order_service/app.py"))["create_app"]
    return lambda day: TestClient(create_app(tmp_path / "orders.db", timedelta(seconds=day)))


def once_it_is(status, client, thread):
    deadline = time.monotonic() + 30
    while (found := client.get(f"/threads/{thread}").json())["status"] != status:
        assert time.monotonic() < deadline, found
        time.sleep(0.02)
    return found


def test_an_order_is_charged_once_and_followed_up_after_a_restart(serving, capsys):
    with serving(day=3600) as client:
        for _ in range(2):
            placed = client.post("/runs/queue", json=LARGE, headers={"Idempotency-Key": "cart"})
        once_it_is("interrupted", client, thread := placed.json()["thread_id"])
        [waiting] = client.get("/threads?status=interrupted").json()["threads"]
        assert waiting["interrupts"][0]["value"] == "Approve an order of 900.00?"
    with serving(day=0.1) as client:
        approved = client.post(f"/threads/{thread}/runs", json={"resume": True}).json()
        assert (approved["status"], approved["values"]["stage"]) == ("sleeping", "paid")
    with serving(day=3600) as client:
        assert once_it_is("done", client, thread)["values"]["stage"] == "closed"
    assert [line.split()[0] for line in capsys.readouterr().out.splitlines()] == [
        "Charged",
        "Email",
    ]


def test_an_order_that_nobody_approves_is_declined(serving, capsys):
    with serving(day=0.05) as client:
        thread = client.post("/runs", json=LARGE).json()["thread_id"]
        assert once_it_is("done", client, thread)["values"]["stage"] == "declined"
    assert capsys.readouterr().out == ""


def test_an_order_of_version_1_goes_on_and_takes_a_signal(serving, tmp_path, capsys):
    class Old(TypedDict):
        email: str
        price: float

    builder = StateGraph(Old).add_node("review", lambda state: interrupt("Approve?"))
    with SqliteSaver(tmp_path / "orders.db") as saver:
        old = builder.add_edge(START, "review").compile(saver, name="orders")
        old.invoke({"email": "ann@example.com", "price": 750.0}, {"thread_id": "old"})
    with serving(day=0.05) as client:
        signals = "/threads/old/signals"
        assert client.post(signals, json={"input": {"cents": 1}}).status_code == 422
        assert client.post(signals, json={"input": {"wants_email": False}}).status_code == 202
        client.post("/threads/old/runs", json={"resume": True})
        assert once_it_is("done", client, "old")["values"] == {"cents": 75_000, "stage": "closed"}
    assert [line.split()[:2] for line in capsys.readouterr().out.splitlines()] == [
        ["Charged", "750.00"]
    ]
