"""The benchmark's script as a graph, and a graph whose state grows with each `note N` by N characters."""

from mekik_django import mekik
from mekik_django.ilmek import START, Graph, channel
from tests.bench.script import noise, tokens


async def nothing():
    return None


async def act(state, ctx):
    command = state["input"]
    await mekik.stream_text(ctx, tokens(command))
    if command.startswith("steps "):
        for number in range(int(command.split()[1])):
            await ctx.step(f"step-{number}", nothing)
    return {"reply": command}


graph = (
    Graph("bench")
    .channel("input", channel.last_write(""))
    .channel("reply", channel.last_write(""))
    .node("act", act)
    .edge(START, "act")
    .compile()
)


async def note(state, ctx):
    command = state["input"]
    return {"notes": noise(int(command.split()[1])), "reply": command}


notes = (
    Graph("notes")
    .channel("input", channel.last_write(""))
    .channel("reply", channel.last_write(""))
    .channel("notes", channel.append())
    .node("note", note)
    .edge(START, "note")
    .compile()
)
