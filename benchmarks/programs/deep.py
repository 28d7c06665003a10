"""deepagents: files, todos, backends and subagents."""

from deepagents import create_deep_agent
from deepagents.backends import CompositeBackend, FilesystemBackend, StateBackend, StoreBackend
from langchain.agents import create_agent
from langchain.agents.middleware import TodoListMiddleware
from langgraph.types import Command

from benchmarks.programs.kit import (
    APPROVE,
    REJECT,
    decide,
    edit,
    look,
    main,
    model,
    pay,
    paying,
    scenario,
    weather,
)


def write(path, content="buy milk\n"):
    return "write_file", {"file_path": path, "content": content}


def read(path):
    return "read_file", {"file_path": path}


def task(name):
    return "task", {"subagent_type": name, "description": f"Do the work of {name}."}


def helper(name, *replies):
    chat, tools = model(*replies, label=name), [weather, pay]
    described = {"name": name, "description": "It helps.", "system_prompt": "Help."}
    return {**described, "model": chat, "tools": tools, "interrupt_on": {"pay": True}}


def agent(s, *replies, **options):
    return create_deep_agent(model(*replies), checkpointer=s.saver, store=s.store, **options)


@scenario
async def files(s):
    change = "edit_file", {"file_path": "/a.txt", "old_string": "milk", "new_string": "tea"}
    search = "grep", {"pattern": "tea"}
    graph = agent(s, [write("/a.txt")], [change], "Written.", [search], [read("/a.txt")], "Tea.")
    await s.run(graph, "Write.")
    await s.run(graph, "Read.")
    await s.history(graph)


@scenario(parallel=True)
async def files_at_once(s):
    graph = agent(s, [write("/a.txt"), write("/b.txt")], [("glob", {"pattern": "a.*"})], "Two.")
    await s.run(graph, "Write.")


@scenario
async def todos(s):
    def plan(status):
        return [("write_todos", {"todos": [{"content": "Look", "status": status}]})]

    replies = plan("pending"), "Planned.", plan("completed"), "Done."
    graph = agent(s, *replies, middleware=[TodoListMiddleware()])
    await s.run(graph, "Plan.")
    await s.run(graph, "Do.")


@scenario
async def store_backend(s):
    backend = CompositeBackend(StateBackend(), {"/kept/": StoreBackend(namespace=lambda _: ("a",))})
    writes, reads = ([[act("/kept/a.txt")], [act("/b.txt")], "Ok."] for act in (write, read))
    graph = agent(s, *writes, *reads, backend=backend, memory=["/kept/a.txt"])
    await s.run(graph, "Write.")
    await s.run(graph, "Read.", thread="u")
    s.show("stored", *((item.key, item.value) for item in s.store.search(("a",))))


@scenario
async def an_approved_write_to_disk(s):
    backend = FilesystemBackend(s.folder, virtual_mode=True)
    graph = agent(s, [write("/a.txt")], "Ok.", backend=backend, interrupt_on={"write_file": True})
    await s.run(graph, "Write.")
    s.show("exists", (s.folder / "a.txt").exists())
    await s.run(graph, decide(APPROVE))
    s.show("holds", (s.folder / "a.txt").read_text())


@scenario
async def new_input_in_place_of_an_answer(s):
    graph = agent(s, [paying(5)], "Dropped.", tools=[pay], interrupt_on={"pay": True})
    await s.run(graph, "Pay.")
    await s.run(graph, "Never mind.")


@scenario
async def a_compiled_subagent(s):
    scout = create_agent(model([look()], "It is sunny.", label="scout"), [weather], name="scout")
    subagent = {"name": "scout", "description": "It looks.", "runnable": scout}
    await s.run(agent(s, [task("scout")], "Sunny.", subagents=[subagent]), "Weather?")


@scenario
async def pauses_in_a_subagent(s):
    clerk = helper("clerk", [write("/bill.txt")], [paying(5)], [paying(6)], "One paid.")
    graph = agent(s, [task("clerk")], [read("/bill.txt")], "Done.", subagents=[clerk])
    await s.run(graph, "Pay.")
    await s.run(graph, decide(edit(4)))
    await s.run(graph, decide(REJECT))


@scenario(parallel=True)
async def two_subagents_of_which_one_pauses(s):
    clerk = helper("clerk", [paying(5)], [write("/bill.txt")], "Paid.")
    scout = helper("scout", [look()], [write("/sky.txt")], "Sunny.")
    graph = agent(s, [task("clerk"), task("scout")], "Done.", subagents=[clerk, scout])
    await s.run(graph, "Both.")
    await s.run(graph, decide(APPROVE))


@scenario(parallel=True)
async def two_subagents_that_both_pause(s):
    helpers = [helper("clerk", [paying(5)], "Paid."), helper("buyer", [paying(6)], "Not paid.")]
    graph = agent(s, [task("clerk"), task("buyer")], "Done.", subagents=helpers)
    first, second = (await s.run(graph, "Both.")).interrupts
    answers = {first.id: {"decisions": [APPROVE]}, second.id: {"decisions": [REJECT]}}
    await s.run(graph, Command(resume=answers))


if __name__ == "__main__":
    main()
