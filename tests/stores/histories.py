"""Long histories, and graphs that keep one. Release 0.1.0 serves them too, in `tests/releases/`."""

import json
import random

from langchain_core.messages import AIMessage, HumanMessage, RemoveMessage
from langgraph.graph import MessagesState, StateGraph
from langgraph.types import interrupt

from mekik_django import mekik
from mekik_django.ilmek import START, Graph, channel


def prose(seed, length=700):
    """Text that differs for each seed, and compresses no better than a person's does."""
    return random.Random(seed).randbytes(length // 2).hex()


def padded(seed, length=700):
    """Text in which almost nothing tells one message from another."""
    return str(seed).ljust(length, "x")


def document(numbers, text=prose):
    return json.dumps({"id": f"{numbers[0]} to {numbers[-1]}", "history": list(map(text, numbers))})


async def remember(state, ctx):
    """`add 3 9` adds the messages 3 to 8, `keep 5` keeps the last five, and `ask` pauses."""
    verb, *numbers = state["input"].split()
    history = state["history"]
    if verb == "add":
        history += map(prose, range(*map(int, numbers)))
    elif verb == "keep":
        del history[: -int(numbers[0])]
    elif verb == "ask":
        await mekik.approve(ctx, {"title": "Go on?"})
    return {"history": history, "reply": summary(history)}


def summary(history):
    return f"{len(history)} {sum(int(text, 16) for text in history) % 1_000_003}"


def after(*bounds):
    """The reply of a graph that holds this range of messages."""
    return summary([*map(prose, range(*bounds))])


graph = (
    Graph("history")
    .channel("input", channel.last_write(""))
    .channel("history", channel.last_write([]))
    .channel("reply", channel.last_write(""))
    .node("remember", remember)
    .edge(START, "remember")
    .compile()
)


def chat(state: MessagesState):
    """It takes the same orders, and counts only the messages that `add` made."""
    *earlier, order = state["messages"]
    verb, *numbers = order.text.split()
    history = [message for message in earlier if message.name == "note"]
    changes = []
    if verb == "add":
        changes = [HumanMessage(prose(number), name="note") for number in range(*map(int, numbers))]
        history += changes
    elif verb == "keep":
        changes = [RemoveMessage(message.id) for message in history[: -int(numbers[0])]]
        del history[: -int(numbers[0])]
    elif verb == "ask":
        interrupt({"title": "Go on?"})
    return {"messages": [*changes, AIMessage(summary([message.text for message in history]))]}


langgraph_builder = StateGraph(MessagesState).add_node(chat).set_entry_point("chat")
