"""A model writes SQL, and SQLite holds it to reading. The limits are in `shared/analytics.py`."""

from collections.abc import Mapping
from typing import Any

from demo_project.examples.shared import analytics, scripts
from demo_project.examples.shared.model import chat_model
from mekik_django import MekikApp
from mekik_django.agents import run_agent
from mekik_django.ilmek import START, Context, Graph, channel

model = chat_model(scripts.sales)


async def agent(state: Mapping[str, Any], ctx: Context) -> dict[str, Any]:
    result = await run_agent(
        ctx, model, state["input"], system=analytics.PROMPT, tools=analytics.TOOLS, history=state["history"]
    )
    return {"history": result.history}


graph = (
    Graph("sql-agent")
    .channel("input", channel.last_write(""))
    .channel("history", channel.last_write([]))
    .node("agent", agent)
    .edge(START, "agent")
    .compile()
)
app = MekikApp(graph, greeting="Ask me about the shop's sales in the first half of 2025.")
