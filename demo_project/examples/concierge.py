"""All three groups of tools in one node. After an approval the node replays, and sends its traces again."""

from collections.abc import Mapping
from typing import Any

from demo_project.examples.shared import analytics, orders, scripts, weather
from demo_project.examples.shared.model import chat_model
from mekik_django import MekikApp
from mekik_django.agents import run_agent
from mekik_django.ilmek import START, Context, Graph, channel

model = chat_model(scripts.concierge)


async def agent(state: Mapping[str, Any], ctx: Context) -> dict[str, Any]:
    result = await run_agent(
        ctx,
        model,
        state["input"],
        system="\n\n".join(["You have three jobs.", orders.PROMPT, analytics.PROMPT, weather.PROMPT]),
        tools=[*orders.TOOLS, *analytics.TOOLS, *weather.TOOLS],
        history=state["history"],
    )
    return {"history": result.history}


graph = (
    Graph("concierge")
    .channel("input", channel.last_write(""))
    .channel("history", channel.last_write([]))
    .node("agent", agent)
    .edge(START, "agent")
    .compile()
)
app = MekikApp(graph, greeting="I can help with orders, sales figures and the weather.")
