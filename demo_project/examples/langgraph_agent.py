"""The refund desk as a LangChain `create_agent`, with LangChain's own approval middleware."""

from datetime import timedelta
from typing import Any

from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware
from langchain_core.tools import BaseTool, ToolException, tool

from demo_project.examples.shared import orders, scripts
from demo_project.examples.shared.model import chat_model
from demo_project.shop import tools as shop
from mekik_django import MekikApp, mekik
from mekik_django.langgraph import ApprovalRule, get_context, with_approvals


@tool
def get_order(order_id: str) -> dict[str, Any]:
    """Look an order up by its id, such as ORD-42, and show it to the customer."""
    if (order := shop.get_order(order_id)) is None:
        raise ToolException(f"Error: There is no order {order_id}.")
    mekik.ui(get_context(), "order-card", order)
    return {**order, "total": str(order["total"])}


@tool
def refund_order(order_id: str) -> dict[str, Any]:
    """Refund an order in full."""
    ctx = get_context()
    try:
        # The refund commits with its record, so not even a crash repeats it.
        refund = ctx.wait(ctx.step("refund", lambda: shop.refund_order(order_id), atomic=True))
    except mekik.UserError as error:
        raise ToolException(f"Error: {error}") from error
    return {**refund, "amount": str(refund["amount"])}


def approver(args: dict[str, Any]) -> str | None:
    # The amount comes from the database. Nothing that the model says can lower it.
    order = shop.get_order(str(args.get("order_id")))
    return None if order and order["total"] <= shop.MANAGER_LIMIT else shop.APPROVE_REFUND


tools: list[BaseTool] = [get_order, tool(shop.list_orders), refund_order]
for each in tools:
    each.handle_tool_error = True

agent = create_agent(
    chat_model(scripts.orders),
    tools,
    system_prompt=orders.PROMPT,
    middleware=[
        HumanInTheLoopMiddleware(
            {
                "refund_order": {
                    "allowed_decisions": ["approve", "reject"],
                    "description": lambda call, state, runtime: f"Refund {call['args'].get('order_id')}?",
                }
            }
        )
    ],
    name="langgraph-agent",
)
app = MekikApp(
    with_approvals(agent, {"refund_order": ApprovalRule(permission=approver, timeout=timedelta(days=1))}),
    greeting="Hello! I'm a LangGraph agent. I can look up your orders and refund them.",
)
