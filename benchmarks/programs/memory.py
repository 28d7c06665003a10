"""langmem: its memory tools, its summaries and its store manager."""

from langchain.agents import create_agent
from langgraph.graph import START, MessagesState, StateGraph
from langmem import (
    ReflectionExecutor,
    create_manage_memory_tool,
    create_memory_store_manager,
    create_search_memory_tool,
)
from langmem.short_term import SummarizationNode

from benchmarks.programs.kit import ASYNC_WAYS, main, model, scenario

MINE = ("memories", "{user}")


def show_memories(s):
    items = s.store.search(("memories",))
    s.show("stored", *((item.namespace, item.value) for item in items))
    return items


def manager(*facts, **options):
    chat = model(*([("Memory", {"content": fact})] for fact in facts), label="manager")
    return create_memory_store_manager(chat, namespace=MINE, **options)


def one_node(s, node):
    builder = StateGraph(MessagesState).add_node("remember", node).add_edge(START, "remember")
    return builder.compile(s.saver, store=s.store)


@scenario
async def memory_tools(s):
    def agent(*replies):
        tools = [create_manage_memory_tool(MINE), create_search_memory_tool(MINE)]
        return create_agent(model(*replies), tools, checkpointer=s.saver, store=s.store)

    await s.run(agent([("manage_memory", {"content": "Likes tea."})], "Noted."), "I like tea.")
    [item] = show_memories(s)
    forget = [("manage_memory", {"action": "delete", "id": item.key})]
    await s.run(agent([("search_memory", {"query": "tea"})], forget, "Ok."), "Forget.", thread="u")
    show_memories(s)


@scenario
async def summarization_node(s):
    class State(MessagesState):
        context: dict
        summarized_messages: list

    writer, chat = model("So far.", "And then.", label="writer"), model(*"ABCD")
    limits = {"max_tokens": 9, "max_tokens_before_summary": 3, "max_summary_tokens": 1}
    builder = StateGraph(State)
    builder.add_node("shorten", SummarizationNode(model=writer, token_counter=len, **limits))
    builder.add_node("chat", lambda state: {"messages": chat.invoke(state["summarized_messages"])})
    graph = builder.add_edge(START, "shorten").add_edge("shorten", "chat").compile(s.saver)
    for text in ("One.", "Two.", "Three.", "Four."):
        await s.run(graph, text)


@scenario
async def store_manager_in_a_node(s):
    remember = manager("Likes tea.", "Lives in Oslo.")

    def node(state):
        remember.invoke(state)

    async def async_node(state):
        await remember.ainvoke(state)

    s.modes.remove("values")  # on LangGraph, trustcall's edits of its input leak into those chunks
    graph = one_node(s, async_node if s.way in ASYNC_WAYS else node)
    await s.run(graph, "I like tea.")
    await s.run(graph, "I live in Oslo.")
    show_memories(s)


# Not streamed, since LangGraph lets the background job's chunks into the turn's stream.
@scenario(ways=["invoke"])
async def store_manager_in_the_background(s):
    with ReflectionExecutor(manager("Likes tea."), store=s.store) as executor:

        def node(state):
            executor.submit(state, after_seconds=0).result(timeout=30)

        await s.run(one_node(s, node), "I like tea.")
    show_memories(s)


if __name__ == "__main__":
    main()
