"""A model chains two HTTP tools, for several cities at once. They are in `shared/weather.py`."""

from collections.abc import Mapping
from typing import Any

from demo_project.examples.shared import scripts, weather
from demo_project.examples.shared.model import chat_model
from mekik_django import MekikApp
from mekik_django.agents import run_agent
from mekik_django.ilmek import START, Context, Graph, channel

model = chat_model(scripts.weather)


async def agent(state: Mapping[str, Any], ctx: Context) -> dict[str, Any]:
    result = await run_agent(
        ctx, model, state["input"], system=weather.PROMPT, tools=weather.TOOLS, history=state["history"]
    )
    return {"history": result.history}


graph = (
    Graph("weather-agent")
    .channel("input", channel.last_write(""))
    .channel("history", channel.last_write([]))
    .node("agent", agent)
    .edge(START, "agent")
    .compile()
)
app = MekikApp(graph, greeting="Name a city or several, and I'll get the forecast.")
