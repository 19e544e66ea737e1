"""What the program of the dumps gained with release 0.2.0. It too never changes to suit the library."""

from hashlib import shake_128

from langchain_core.messages import AIMessage
from langgraph.graph import MessagesState, StateGraph
from langgraph.types import interrupt

from mekik_django import MekikApp, mekik
from mekik_django.ilmek import START, Graph, channel
from mekik_django.uploads import Uploads, upload_urls
from tests.releases import program


def notes(count):
    return [f"naïve \x00 🎁 {shake_128(str(number).encode()).hexdigest(350)}" for number in range(count)]


async def serve(state, ctx):
    text = state["input"]
    if text == "fill":
        return {"notes": notes(150)}
    if text == "quorum":
        decision = await mekik.decide(ctx, "Refund?", permission="shop.approve_refund", quorum=2)
        return {"reply": f"{decision.outcome} by {[user.username for user in decision.by]}"}
    if text == "ask":
        answer = await mekik.approve(ctx, {"title": "Go on?"})
        return {"reply": f"{answer}, with {len(state['notes'])} notes: {state['notes'] == notes(150)}"}
    if text == "receipt":
        await mekik.approve(ctx, {"title": "Read it?"})
        [file] = await mekik.files(ctx)
        return {"reply": f"{file.name}: {await ctx.step('read', lambda: read(file))}"}
    return {"reply": f"heard {text}"}


def read(file):
    with file.open() as opened:
        return opened.read().decode()


open_desk = MekikApp(
    Graph("released-0.2")
    .channel("input", channel.last_write(""))
    .channel("notes", channel.append())
    .channel("reply", channel.last_write(""))
    .node("serve", serve)
    .edge(START, "serve")
    .compile(),
    when_busy="queue",
    uploads=Uploads(types=["text/plain"]),
)


def chat(state: MessagesState):
    if state["messages"][-1].text == "fill":
        return {"messages": [*map(AIMessage, notes(30)), AIMessage("filled")]}
    answer = interrupt({"title": "Go on?"})
    said = [message.text for message in state["messages"]]
    is_whole = said == ["fill", *notes(30), "filled", "ask"]
    return {"messages": [AIMessage(f"{answer}, with {len(said)} messages: {is_whole}")]}


langgraph_chat = MekikApp(
    StateGraph(MessagesState).add_node(chat).set_entry_point("chat").compile(), name="released-lg-0.2"
)

urlpatterns = [*program.urlpatterns, *upload_urls(open_desk)]
