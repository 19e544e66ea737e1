from django.contrib.auth.models import User
from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware
from langchain_core.messages import AIMessage, ToolMessage
from langgraph.graph import START, MessagesState, StateGraph

from mekik_django import MekikApp
from mekik_django.app import environment
from mekik_django.stores import InMemoryStorage
from mekik_django.testing import AsyncChat, ScriptedChatModel

call = ScriptedChatModel.call


def chat_with(graph, **options):
    return AsyncChat(MekikApp(graph, storage=InMemoryStorage(), **options))


def one_node(node, state=MessagesState, **options):
    return StateGraph(state).add_node("node", node).add_edge(START, "node").compile(**options)


def calling(*calls):
    """A model that makes these calls on "go", and then says their results. It is as strict as a provider."""

    def script(messages):
        asked = [call["id"] for m in messages if isinstance(m, AIMessage) for call in m.tool_calls]
        assert sorted(asked) == sorted(m.tool_call_id for m in messages if isinstance(m, ToolMessage))
        if messages[-1].text == "go":
            return list(calls)
        return " | ".join(sorted(m.text for m in messages if isinstance(m, ToolMessage))) or "nothing"

    return ScriptedChatModel(script)


def refund_agent(*amounts, mode="batched", review=True, **options):
    """The agent, and the list of the amounts that it has refunded."""
    refunded = []

    def refund(amount: int) -> str:
        """Refund an amount."""
        refunded.append(amount)
        return f"refunded {amount}"

    middleware = HumanInTheLoopMiddleware({"refund": review}, interrupt_mode=mode)
    model = calling(*(call("refund", amount=amount) for amount in amounts))
    return create_agent(model, [refund], middleware=[middleware], **options), refunded


async def make_user(name, **fields):
    # Not `acreate`, whose connection would stay open into the tests that may not use the database.
    return await environment.run_sync(lambda: User.objects.create(username=name, **fields))


async def until(chat, type):
    while (frame := await chat.receive())["type"] != type:
        pass
    return frame
