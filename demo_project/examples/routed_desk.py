"""The concierge as a graph: a router, a node for each domain, and a node for the approval.

Only the node that paused replays, so the lookup before a refund is not sent again.
"""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

from langchain_core.messages import AIMessage, ToolMessage

from demo_project.examples.shared import analytics, orders, scripts, weather
from demo_project.examples.shared.model import chat_model
from mekik_django import MekikApp
from mekik_django.agents import AgentResult, Tool, call_tool, recall, route, run_agent
from mekik_django.ilmek import END, START, Command, Context, Graph, channel

State = Mapping[str, Any]

ROUTES = {
    "orders": "looking up or refunding an order",
    "sales": "sales figures and products",
    "weather": "the weather",
    "other": "anything else",
}
router_model = chat_model(scripts.topic)
orders_model = chat_model(partial(scripts.orders, refund_tool="request_refund"))
model = chat_model(scripts.concierge)


def request_refund(order_id: str) -> dict[str, str]:
    """Pass an order on to be approved and refunded. The customer is told the outcome after your reply."""
    return {"requested": orders.find(order_id)["id"]}


ORDER_TOOLS = [*orders.LOOKUPS, Tool(request_refund)]


async def router(state: State, ctx: Context) -> Command:
    name = await route(ctx, router_model, state["input"], ROUTES, fallback="other", history=state["history"])
    return Command(goto=name)


async def specialist(system: str, tools: Sequence[Tool], state: State, ctx: Context) -> dict[str, Any]:
    result = await run_agent(ctx, model, state["input"], system=system, tools=tools, history=state["history"])
    return {"history": result.history}


async def order_desk(state: State, ctx: Context) -> Command:
    result = await run_agent(
        ctx, orders_model, state["input"], system=orders.PROMPT, tools=ORDER_TOOLS, history=state["history"]
    )
    refunds = requested(result)
    return Command(
        update={"history": result.history, "refunds": refunds}, goto="approval" if refunds else END
    )


def requested(result: AgentResult) -> list[str]:
    results = [message for message in result.messages if isinstance(message, ToolMessage)]
    return sorted({r.artifact["requested"] for r in results if r.name == "request_refund" and r.artifact})


async def approval(state: State, ctx: Context) -> dict[str, Any]:
    memory = await recall(ctx, state["history"], "(The requested refunds go to approval.)")
    lines = []
    for order_id in state["refunds"]:
        refund = (await call_tool(ctx, orders.REFUND, {"order_id": order_id})).artifact
        if refund:
            lines.append(f"I've refunded **{refund['amount']} {refund['currency']}** for {order_id}.")
        else:
            lines.append(f"I haven't refunded {order_id}.")
    reply = " ".join(lines)
    return {"reply": reply, "history": memory.history([AIMessage(reply)])}


graph = (
    Graph("routed-desk")
    .channel("input", channel.last_write(""))
    .channel("history", channel.last_write([]))
    .channel("refunds", channel.last_write([]))
    .channel("reply", channel.last_write(""))
    .node("router", router)
    .node("orders", order_desk)
    .node("approval", approval)
    .node("sales", partial(specialist, analytics.PROMPT, analytics.TOOLS))
    .node("weather", partial(specialist, weather.PROMPT, weather.TOOLS))
    .node("other", partial(specialist, "Say that you help with orders, sales figures and the weather.", []))
    .edge(START, "router")
    .compile()
)
app = MekikApp(graph, greeting="I can help with orders, sales figures and the weather.")
