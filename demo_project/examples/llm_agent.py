"""The refund desk, with a model choosing the tools. The approval rule is in `shared/orders.py`."""

from collections.abc import Mapping
from typing import Any

from demo_project.examples.shared import orders, scripts
from demo_project.examples.shared.model import chat_model
from mekik_django import MekikApp
from mekik_django.agents import run_agent
from mekik_django.ilmek import START, Context, Graph, channel

model = chat_model(scripts.orders)


async def agent(state: Mapping[str, Any], ctx: Context) -> dict[str, Any]:
    result = await run_agent(
        ctx, model, state["input"], system=orders.PROMPT, tools=orders.TOOLS, history=state["history"]
    )
    return {"history": result.history}


graph = (
    Graph("llm-agent")
    .channel("input", channel.last_write(""))
    .channel("history", channel.last_write([]))
    .node("agent", agent)
    .edge(START, "agent")
    .compile()
)
app = MekikApp(graph, greeting="Hello! I can look up your orders and refund them.")
