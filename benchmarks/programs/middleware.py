"""`create_agent` with each middleware that langchain ships. Approvals have their own program."""

from dataclasses import dataclass

from langchain.agents import create_agent
from langchain.agents import middleware as m
from langchain.agents.middleware.model_call_limit import ModelCallLimitExceededError
from langchain.agents.middleware.tool_call_limit import ToolCallLimitExceededError
from langchain_core.decisions import BaseDecisionModel, ClassifierResponse
from langchain_core.exceptions import ModelRefusalError
from langchain_core.messages import AIMessage
from langchain_core.tools import tool
from langgraph.types import Command

from benchmarks.programs.kit import effects, look, main, model, pay, paying, scenario, weather


def agent(s, chat, *middleware, tools=(weather, pay), **options):
    return create_agent(chat, tools, middleware=middleware, checkpointer=s.saver, **options)


def failing(times):
    errors = [ConnectionError("The line is down.")] * times

    @tool
    def fetch() -> str:
        """Fetch the news."""
        effects["fetch"] += 1
        if errors:
            raise errors.pop()
        return "No news."

    return fetch


class Judge(BaseDecisionModel):
    """It finds any mention of 900 risky, and hard."""

    model: str = "judge"

    @property
    def _provider(self):
        return "scripted"

    def _classify(self, state, questions):
        effects["judged"] += 1
        is_big = "900" in str(state["tool_call"] if isinstance(state, dict) else state.text)
        route = "large" if is_big else "small"
        answers = {
            "is_risky": {"type": "noul", "noul": float(is_big)},
            "model_route": {
                "type": "choice",
                "choice": route,
                "probabilities": {route: 1},
                "confidence": 1,
            },
        }
        return ClassifierResponse(model="judge", answers={key: answers[key] for key in questions})

    async def _aclassify(self, state, questions):
        return self._classify(state, questions)


@scenario
async def no_middleware(s):
    graph = agent(s, model([look()], "It is sunny.", "You are welcome."), name="guide")
    await s.run(graph, "Weather?")
    await s.run(graph, "Thanks.")
    await s.history(graph)


@scenario
async def auto_mode(s):
    guard = m.AutoModeMiddleware(tools=["pay"], classifier=Judge())
    await s.run(agent(s, model([paying(5)], [paying(900)], "One paid."), guard), "Pay both.")


@scenario
async def context_editing(s):
    editor = m.ContextEditingMiddleware(edits=[m.ClearToolUsesEdit(trigger=10, keep=1)])
    await s.run(agent(s, model([look()], [look("Rome")], "Both sunny."), editor), "Weather?")


@scenario
async def file_search(s):
    (s.folder / "notes.txt").write_text("buy milk\n")
    search = m.FilesystemFileSearchMiddleware(root_path=str(s.folder), use_ripgrep=False)
    grep = "grep_search", {"pattern": "milk", "include": "*.txt", "output_mode": "content"}
    await s.run(
        agent(s, model([("glob_search", {"pattern": "*.txt"})], [grep], "Ok."), search), "?"
    )


@scenario
async def tool_emulator(s):
    emulator = m.LLMToolEmulator(tools=["pay"], model=model("As if paid.", label="emulator"))
    await s.run(agent(s, model([paying(5)], [look()], "Done."), emulator), "Pay.")


@scenario
async def tool_selector(s):
    choice = [("ToolSelectionResponse", {"tools": ["weather"]})]
    selector = m.LLMToolSelectorMiddleware(model=model(choice, choice, label="selector"))
    await s.run(agent(s, model([look()], "Sunny."), selector), "Weather?")


@scenario
async def model_call_limit(s):
    limit = m.ModelCallLimitMiddleware(run_limit=2, thread_limit=3)
    graph = agent(s, model([look()], [look()], [look()]), limit)
    for text in ("One.", "Two.", "Three."):
        await s.run(graph, text)
    strict = agent(
        s, model([look()]), m.ModelCallLimitMiddleware(run_limit=1, exit_behavior="error")
    )
    await s.run(strict, "Go.", thread="u", raises=ModelCallLimitExceededError)


@scenario
async def model_fallback(s):
    down = ConnectionError("down")
    spare = m.ModelFallbackMiddleware(model(down, label="second"), model("Sunny.", label="third"))
    await s.run(agent(s, model([look()], down), spare), "Weather?")


@scenario
async def model_refusal(s):
    refusal = AIMessage([{"type": "refusal", "reason": "I cannot."}])
    graph = agent(s, model(refusal, "Gladly."), m.ModelRefusalMiddleware())
    await s.run(graph, "Do this.", raises=ModelRefusalError)
    await s.run(graph, "Then that.")


@scenario
async def model_retry(s):
    down, retry = ConnectionError("down"), m.ModelRetryMiddleware(max_retries=1, initial_delay=0)
    graph = agent(s, model(down, "At last.", down, down), retry)
    await s.run(graph, "One.")
    await s.run(graph, "Two.")


@scenario
async def model_router(s):
    choices = {
        "small": m.ModelChoice(model([look()], "Easy.", label="small"), "easy"),
        "large": m.ModelChoice(model("Hard.", label="large"), "hard"),
    }
    router = m.ModelRouterMiddleware(choices=choices, instructions="Choose.", classifier=Judge())
    graph = agent(s, model(), router)
    await s.run(graph, "Weather?")
    await s.run(graph, "Factor 900.")


@scenario
async def pii(s):
    graph = agent(
        s,
        model([look("10.1.2.3")], "Write to bob@example.com today."),
        m.PIIMiddleware("email", apply_to_output=True),
        m.PIIMiddleware("ip", strategy="hash", apply_to_tool_results=True),
        m.PIIMiddleware("key", detector=r"key-\d+", strategy="block"),
    )
    await s.run(graph, "I am ada@example.com.")
    await s.run(graph, "Use key-123.", raises=m.PIIDetectionError)


@scenario
async def provider_tool_search(s):
    search = m.ProviderToolSearchMiddleware(searchable_tools=["pay"])
    await s.run(agent(s, model([paying(5)], "Paid.", label="anthropic"), search), "Pay.")


@scenario
async def shell(s):
    def run(command):
        return [("shell", {"command": command})]

    chat = model(run("WORD=kept"), run("echo $WORD > a; cat a"), "Ok.", run("echo [$WORD]"), "Ok.")
    graph = agent(s, chat, m.ShellToolMiddleware(s.folder, shutdown_commands="echo end >> ends"))
    await s.run(graph, "One session.")
    await s.run(graph, "Another.")
    s.show("sessions ended", (s.folder / "ends").read_text())


@scenario
async def summarization(s):
    writer = model("They spoke of Oslo.", "And of Rome.", label="writer")
    shorten = m.SummarizationMiddleware(writer, trigger=("messages", 5), keep=("messages", 2))
    graph = agent(s, model([look()], "Sunny.", [look("Rome")], "Also sunny."), shorten)
    await s.run(graph, "Oslo?")
    await s.run(graph, "Rome?")
    await s.history(graph)


@scenario
async def todo_list(s):
    def write(status):
        return [("write_todos", {"todos": [{"content": "Look", "status": status}]})]

    chat = model(write("pending"), write("pending") * 2, write("completed"), "Done.")
    await s.run(agent(s, chat, m.TodoListMiddleware()), "Plan.")


@scenario
async def tool_call_limit(s):
    for behavior in ("continue", "end", "error"):
        limit = m.ToolCallLimitMiddleware(tool_name="pay", run_limit=1, exit_behavior=behavior)
        chat = model([paying(1)], [paying(2)], *["One paid."] * (behavior == "continue"))
        raises = ToolCallLimitExceededError if behavior == "error" else ()
        await s.run(agent(s, chat, limit), "Pay.", thread=behavior, raises=raises)


@scenario
async def tool_error(s):
    soften = m.ToolErrorMiddleware(lambda error, request: f"Sorry: {error}")
    await s.run(agent(s, model([("fetch", {})], "It failed."), soften, tools=[failing(1)]), "News?")


@scenario
async def tool_error_unhandled(s):
    graph = agent(s, model([("fetch", {})], "No news."), tools=[failing(1)])
    await s.run(graph, "News?", raises=ConnectionError)
    await s.run(graph, None)


@scenario
async def tool_retry(s):
    retry = m.ToolRetryMiddleware(max_retries=1, initial_delay=0)
    chat = model([("fetch", {})], [("fetch", {})], "No news.")
    await s.run(agent(s, chat, retry, tools=[failing(3)]), "News?")


@scenario
async def tool_search(s):
    chat = model([("tool_search", {"query": "pay money"})], [paying(5)], "Paid.", "Yes.")
    graph = agent(s, chat, m.ToolSearchMiddleware(searchable_tools=["pay"]))
    await s.run(graph, "Pay.")
    await s.run(graph, "Sure?")


@scenario
async def decorators(s):
    @dataclass
    class Context:
        user: str

    class State(m.AgentState):
        spent: int

    @m.dynamic_prompt
    def prompt(request):
        return f"Serve {request.runtime.context.user}."

    @m.before_agent(state_schema=State)
    def begin(state, runtime):
        return {"spent": state.get("spent", 0) + 1}

    @m.before_model(can_jump_to=["end"])
    def gate(state, runtime):
        return {"jump_to": "end"} if state["messages"][-1].text == "Stop." else None

    @m.after_model(can_jump_to=["model"])
    def again(state, runtime):
        return {"jump_to": "model"} if state["messages"][-1].text == "Hm." else None

    @m.after_agent
    def remember(state, runtime):
        runtime.store.put(("spent",), runtime.context.user, {"spent": state["spent"]})

    class Meter(m.AgentMiddleware):
        def wrap_tool_call(self, request, handler):
            return Command(update={"spent": 10, "messages": [handler(request)]})

        async def awrap_tool_call(self, request, handler):
            return Command(update={"spent": 20, "messages": [await handler(request)]})

    hooks = prompt, begin, gate, again, remember, Meter()
    graph = agent(
        s, model("Hm.", [look()], "Sunny."), *hooks, context_schema=Context, store=s.store
    )
    await s.run(graph, "Weather?", context=Context("ada"))
    await s.run(graph, "Stop.", context={"user": "bob"})
    s.show("stored", *(item.value for item in s.store.search(("spent",))))


if __name__ == "__main__":
    main()
