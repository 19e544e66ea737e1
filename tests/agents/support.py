from langchain_core.messages import AIMessage, HumanMessage, ToolMessage

from mekik_django import MekikApp
from mekik_django.agents import run_agent
from mekik_django.ilmek import START, Graph, channel
from mekik_django.stores.memory import InMemoryStorage
from mekik_django.testing import ScriptedChatModel

APPROVED = {"approved": True}

call = ScriptedChatModel.call


def node_app(node, *, orm=False, **options):
    graph = (
        Graph("agent")
        .channel("input", channel.last_write(""))
        .channel("history", channel.last_write([]))
        .channel("reply", channel.last_write(""))
        .node("agent", node)
        .edge(START, "agent")
        .compile()
    )
    return MekikApp(graph, storage=None if orm else InMemoryStorage(), **options)


def agent_app(model, tools=(), *, app=None, **options):
    async def agent(state, ctx):
        result = await run_agent(ctx, model, state["input"], tools=tools, history=state["history"], **options)
        return {"history": result.history, "reply": result.reply}

    return node_app(agent, **(app or {}))


def told(model):
    """The tool results in the model's latest request, which must be one that a provider accepts."""
    messages = model.requests[-1].messages
    waiting = []
    for message in messages:
        if isinstance(message, ToolMessage):
            assert message.tool_call_id == waiting.pop(0)
        else:
            assert not waiting
            waiting = [each["id"] for each in getattr(message, "tool_calls", ())]
        assert message.text.encode().strip() or (isinstance(message, AIMessage) and message.tool_calls)
    assert not waiting
    assert isinstance(next(message for message in messages if message.type != "system"), HumanMessage)
    return [message.text for message in messages if isinstance(message, ToolMessage)]


def states(turn):
    return [(trace["name"], trace["status"]) for trace in turn.tool_calls]


async def until(chat, matches):
    while not matches(await chat.receive()):
        pass
