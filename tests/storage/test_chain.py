import copy

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bsp_async._types.errors import CheckpointError, SerializationError
from bsp_async.checkpoint import InMemorySaver, Stored
from bsp_async.checkpoint._codec import chain as _chain
from bsp_async.checkpoint._codec.chain import Appended, Chain, Merged, read_body, restore
from bsp_async.checkpoint._codec.codec import Codec
from bsp_async.checkpoint._codec.history import history
from tests.storage.values import TYPES, Frozen, shape, thorough

codec = Codec(TYPES)


class Log:
    """A chain and the rows that it has made."""

    def __init__(self, **values):
        self.values, self.chain, self.rows = values, Chain(codec, ""), []
        self.add()

    def add(self, **changes):
        self.rows.append(self.chain.add(self.values, changes, {"n": len(self.rows)}, settles=True))
        return self.rows[-1]

    def stored(self):
        return Stored.assemble(self.rows[-1], self.rows, {}).chain

    def loaded(self):
        return restore(codec, self.stored())[0].values


items = st.sampled_from([0, 1, True, 1.0, "x" * 70, "y" * 300, (1, 2), 2**70, Frozen(1), None])
dict_keys = items | st.builds(float, st.just("nan")) | st.integers(0, 40)
some_items = st.lists(items | st.builds(list), max_size=20)
some_entries = st.dictionaries(dict_keys, items | st.builds(list), max_size=20)
fresh = st.one_of(items, some_items, some_items.map(tuple), some_entries)


def change_a_field(draw, values, name):
    """Do to a field one thing that a step can do, and return the hint that the engine may give."""
    value, action = values.get(name), draw(st.sampled_from(["grow"] * 4 + ["edit", "cut", "set"]))
    if action == "grow" and isinstance(value, list):
        value += (more := draw(some_items))
        return draw(st.sampled_from([Appended(len(more)), None]))
    if action == "grow" and isinstance(value, dict):
        value.update(more := draw(some_entries))
        return draw(st.sampled_from([Merged(list(more)[::-1]), None]))
    if action == "grow" and isinstance(value, str | tuple):
        values[name] = value + value[:40]
    elif action != "set" and value and isinstance(value, list | dict):
        key = draw(st.sampled_from(list(value) if isinstance(value, dict) else range(len(value))))
        if action == "cut":
            del value[key]
        elif isinstance(value[key], list):
            value[key].append(1)
        else:
            value[key] = draw(items)
    elif action == "cut":
        values.pop(name, None)
    else:
        values[name] = draw(fresh)
    return None


@settings(thorough, max_examples=80)
@given(st.data())
async def test_every_checkpoint_loads_as_it_was_through_edits_forks_and_prunes(data):
    saver, chain, values, expected = InMemorySaver(), Chain(codec, ""), {"a": [], "b": {}}, {}
    lease = await saver.acquire("t")
    for _ in range(data.draw(st.integers(1, 20))):
        if expected and data.draw(st.integers(0, 4)) == 0:
            stored = await saver.load(
                "t",
                "",
                data.draw(st.sampled_from(range(len(expected))).map(list(expected).__getitem__)),
            )
            checkpoint, chain = restore(codec, stored.chain)
            chain.follow(max(expected))
            values = checkpoint.values
        names = data.draw(st.sets(st.sampled_from("abc"), min_size=1))
        changes = {name: change_a_field(data.draw, values, name) for name in sorted(names)}
        row = chain.add(values, changes, {}, settles=True)
        await saver.write(lease, [row])
        expected[row.id] = shape(values)
    await saver.release(lease, "done")
    for keep in len(expected), data.draw(st.integers(1, 8)):
        await saver.aprune("t", keep=keep)
        found = [(entry.id, shape(entry.values)) async for entry in history(saver, codec, "t", "")]
        assert found == list(expected.items())[::-1][:keep]


@pytest.mark.parametrize(
    ("start", "grow", "hint"),
    [
        ([], lambda v, n: [*v, "x" * 1000], lambda n: Appended(1)),
        ([], lambda v, n: [*v, "x" * 1000], lambda n: None),
        ((), lambda v, n: (*v, "x" * 1000), lambda n: None),
        ("", lambda v, n: v + "x" * 1000, lambda n: None),
        ({}, lambda v, n: v | {n: "x" * 1000}, lambda n: Merged([n])),
        ({}, lambda v, n: v | {"count": n, n: "x" * 1000}, lambda n: None),
    ],
)
def test_bytes_per_step_follow_what_changed(start, grow, hint):
    log = Log(field=start, untouched="u" * 50_000)
    for step in range(100):
        log.values["field"] = grow(log.values["field"], step)
        assert len(log.add(field=hint(step)).data) < 1100
    assert log.loaded() == log.values


def test_only_what_was_written_is_encoded_even_for_a_new_snapshot():
    log = Log(n=0, untouched=[1], items=[1], entries={"a": 1})
    saved = copy.deepcopy(log.values)
    log.values["untouched"] = log.values["items"][0] = log.values["entries"]["a"] = object()
    for step in range(50):
        log.values["items"].append(step)
        log.values["entries"]["b"] = step
        log.add(items=Appended(1), entries=Merged({"b"}))
    assert log.rows[-1].base_id != log.rows[0].id
    assert log.loaded() == saved | {"items": [1, *range(50)], "entries": {"a": 1, "b": 49}}


@pytest.mark.parametrize(
    ("before", "after", "hint"),
    [
        ([1, 2], [3], Appended(1)),
        ((1, 2), [1, 2, 3, 4], Appended(1)),
        (7, [1], Appended(1)),
        ([1], (1, 2), Appended(1)),
        ({"a": 1}, {"b": 2}, Merged(["b"])),
        ({"a": 1}, {"b": 2, "a": 1}, Merged(["b"])),
        ({1: "a"}, {1: "b"}, Merged([True])),
        ([1], {"a": 1}, Merged(["a"])),
    ],
)
def test_a_hint_that_does_not_fit_is_set_aside(before, after, hint):
    log = Log(field=before)
    log.values["field"] = after
    log.add(field=hint)
    assert shape(log.loaded()) == shape({"field": after})


def test_what_a_load_reads_is_bounded_by_the_state_and_not_the_history():
    log = Log(n=0, text="x" * 5000)
    for step in range(3000):
        log.values["n"] = step
        log.add(n=None)
        if step % 25 == 0:  # as a thread of many short runs does
            assert len(log.stored()) < 50
            log.chain = restore(codec, log.stored())[1]
    assert sum(len(row.data) for row in log.rows) < 3000 * 200


def test_a_failed_add_leaves_the_chain_as_it_was(monkeypatch):
    monkeypatch.setattr(_chain, "MAX_BYTES", 1000)
    log = Log(items=[1], big="x" * 600)
    log.values["items"].append(2)
    for bad, message in (object(), "field 'new'"), ("x" * 500, "largest field is 'big'"):
        log.values["new"] = bad
        with pytest.raises(SerializationError, match=message):
            log.add(items=Appended(1))
    del log.values["new"]
    assert log.add(items=Appended(1)).parent_id == log.rows[0].id
    assert log.loaded() == log.values


def test_ids_keep_their_order_when_the_clock_steps_back(monkeypatch):
    log = Log(n=0)
    log.add()
    monkeypatch.setattr(_chain, "time_ns", lambda: 10**9)
    log.add()
    for chain in restore(codec, log.rows[:1])[1], Chain(codec, ""):
        log.chain = chain
        chain.follow(log.rows[-1].id)
        log.add()
    ids = [row.id for row in log.rows]
    assert ids == sorted(set(ids))
    assert restore(codec, log.stored())[0].created_at == "1970-01-01T00:00:01.000000+00:00"


def test_a_missing_swapped_or_damaged_row_is_an_error():
    log = Log(items=[])
    for step in range(3):
        log.values["items"].append(step)
        log.add(items=Appended(1))
    a, b, c, d = log.rows
    assert read_body(codec, c) == {"n": 2}
    swapped, cut = b._replace(data=c.data), b._replace(data=b.data[:-1])
    for rows in [a, b, d], [b, c, d], [a, swapped, c, d], [a, cut, c, d]:
        with pytest.raises(SerializationError, match="damaged"):
            restore(codec, rows)
    for rows in [a, b], [a, b, c._replace(parent_id=d.id), d]:
        with pytest.raises(CheckpointError, match="gone from the store"):
            Stored.assemble(d, rows, {})


async def test_pruning_a_paused_thread_drops_the_subgraphs_of_steps_that_go():
    saver, root = InMemorySaver(), Chain(codec, "")
    rows = [root.add({}, {}, {"run": "now", "lap": lap}, settles=True) for lap in (1, 2, 3)]
    callers = {"a:0": ["past", 3], "a:1": ["now", 1], "a:2": ["now", 2], "a:3": ["now", 3]}
    callers |= {"a:1|b:1": ["a:1", 1], "a:3|b:1": ["a:3", 1], "lasting": ["past", 1], "c:1": None}
    callers |= {"a:1|lasting": None}
    for ns, caller in callers.items():
        body = {"run": ns, "lap": 1, "caller": caller}
        rows.append(Chain(codec, ns).add({}, {}, body, settles=True))
    await saver.write(lease := await saver.acquire("t"), rows)
    await saver.release(lease, "interrupted")
    await saver.aprune("t", keep=2)
    assert set(await saver.list_namespaces("t")) == {"", "a:2", "a:3", "a:3|b:1", "lasting", "c:1"}


async def test_history_loads_each_chain_once():
    class Counting(InMemorySaver):
        loads = 0

        async def load(self, *args):
            self.loads += 1
            return await super().load(*args)

    saver, log = Counting(), Log(n=0)
    for step in range(1, 100):
        log.values["n"] = step
        log.add(n=None)
    await saver.write(await saver.acquire("t"), log.rows)
    found = [entry.values["n"] async for entry in history(saver, codec, "t", "")]
    assert found == list(range(100))[::-1]
    assert saver.loads == len({row.base_id for row in log.rows}) < 10
    older = history(saver, codec, "t", "", before=log.rows[2].id)
    assert [entry.body async for entry in older] == [{"n": 1}, {"n": 0}]
