"""The same desk on every runtime. Each asks a loopback provider through its framework's real OpenAI client.

    desk(runtime, url, tools=[refund], approvals={"refund": Approval()})

It gives what `graph=` takes. A tool that `approvals` names also has its framework's own approval marker.
"""

import agents
import pydantic_ai
from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware
from langchain_openai import ChatOpenAI
from openai import AsyncOpenAI
from pydantic_ai.models.openai import OpenAIChatModel, OpenAIResponsesModel
from pydantic_ai.providers.openai import OpenAIProvider

from mekik_django import mekik
from mekik_django.agents import Tool, run_agent
from mekik_django.approvals import Policy, with_approvals
from mekik_django.ilmek import START, Graph, channel

MODEL = "desk-model"
SYSTEM = "You are a refund desk."

# Otherwise the SDK would send each run's trace to OpenAI.
agents.set_tracing_disabled(True)


def client(url):
    return AsyncOpenAI(base_url=url, api_key="not-a-key", max_retries=0)


def langchain_model(url, api):
    options = {"api_key": "not-a-key", "max_retries": 0, "use_responses_api": api == "responses"}
    return ChatOpenAI(model=MODEL, base_url=url, **options)


def pydantic_model(url, api="responses"):
    kind = OpenAIResponsesModel if api == "responses" else OpenAIChatModel
    return kind(MODEL, provider=OpenAIProvider(openai_client=client(url)))


def openai_model(url, api="responses"):
    kind = agents.OpenAIResponsesModel if api == "responses" else agents.OpenAIChatCompletionsModel
    return kind(MODEL, client(url))


def _policy(given):
    return given if isinstance(given, Policy | None) else Policy(approve=given)


def _is_held(tool, approvals):
    return tool.__name__ in approvals and _policy(approvals[tool.__name__]).approve is not False


def _function(url, api, tools, approvals):
    model = langchain_model(url, api)
    tools = [Tool(tool, _policy(approvals.get(tool.__name__))) for tool in tools]

    async def desk(ctx, text):
        history = await mekik.history(ctx)
        return (await run_agent(ctx, model, text, system=SYSTEM, tools=tools, history=history)).reply

    return desk


def _ilmek(url, api, tools, approvals):
    model = langchain_model(url, api)
    tools = [Tool(tool, _policy(approvals.get(tool.__name__))) for tool in tools]

    async def desk(state, ctx):
        history = state["history"]
        result = await run_agent(ctx, model, state["input"], system=SYSTEM, tools=tools, history=history)
        return {"history": result.history, "reply": result.reply}

    graph = Graph("desk").channel("input").channel("reply").channel("history", channel.last_write([]))
    return graph.node("desk", desk).edge(START, "desk").compile()


def _langgraph(url, api, tools, approvals):
    middleware = [HumanInTheLoopMiddleware(dict.fromkeys(approvals, True), interrupt_mode="per_call")]
    agent = create_agent(langchain_model(url, api), tools, system_prompt=SYSTEM, middleware=middleware)
    return with_approvals(agent, approvals)


def _pydantic_ai(url, api, tools, approvals):
    tools = [pydantic_ai.Tool(tool, requires_approval=_is_held(tool, approvals)) for tool in tools]
    agent = pydantic_ai.Agent(pydantic_model(url, api), system_prompt=SYSTEM, tools=tools)
    return with_approvals(agent, approvals)


def _openai_agents(url, api, tools, approvals):
    tools = [agents.function_tool(tool, needs_approval=_is_held(tool, approvals)) for tool in tools]
    agent = agents.Agent("desk", model=openai_model(url, api), instructions=SYSTEM, tools=tools)
    return with_approvals(agent, approvals)


RUNTIMES = {
    "ilmek": _ilmek,
    "langgraph": _langgraph,
    "function": _function,
    "pydantic_ai": _pydantic_ai,
    "openai_agents": _openai_agents,
}


def desk(runtime, url, tools=(), approvals=None, api="responses"):
    return RUNTIMES[runtime](url, api, tools, approvals or {})
