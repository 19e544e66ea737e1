"""The refund desk as a LangChain `create_agent`, with LangChain's own approval middleware."""

from datetime import timedelta
from decimal import Decimal
from typing import Any

from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware
from langchain_core.tools import BaseTool, ToolException, tool

from demo_project.examples.shared import orders, scripts
from demo_project.examples.shared.model import chat_model
from demo_project.shop import tools as shop
from mekik_django import MekikApp, mekik
from mekik_django.approvals import Approval, with_approvals
from mekik_django.langgraph import get_context


@tool
def get_order(order_id: str) -> dict[str, Any]:
    """Look an order up by its id, such as ORD-42, and show it to the customer."""
    if (order := shop.get_order(order_id)) is None:
        raise ToolException(f"Error: There is no order {order_id}.")
    mekik.ui(get_context(), "order-card", order)
    return {**order, "total": str(order["total"])}


@tool
def refund_order(order_id: str, amount: Decimal | None = None) -> dict[str, Any]:
    """Refund an order. Leave the amount out to refund it in full."""
    ctx = get_context()
    try:
        # With `atomic=True`, the refund and the record of its step commit together, so not even a crash
        # repeats it.
        refund = ctx.wait(ctx.step("refund", lambda: shop.refund_order(order_id, amount), atomic=True))
    except mekik.UserError as error:
        raise ToolException(f"Error: {error}") from error
    return {**refund, "amount": str(refund["amount"])}


def refund_approval(order_id: Any = "", amount: Any = None) -> Approval:
    """Who approves a refund. The arguments are as the model wrote them: only the tool validates them."""
    # The total comes from the database, so nothing that the model says can choose an easier approver.
    order = shop.get_order(str(order_id))
    if order is None:
        return Approval(
            title=f"Refund {order_id}?", permission=shop.APPROVE_REFUND, timeout=timedelta(days=1)
        )
    asked = amount or order["total"]
    about = {"orderId": order["id"], "item": order["item"], "amount": asked, "currency": order["currency"]}
    return Approval(
        title=f"Refund {asked} {order['currency']} for {order['id']}?",
        ui={"component": "approval-form", "props": about},
        timeout=timedelta(days=1),
        **shop.who_decides(order["total"], amount),
    )


tools: list[BaseTool] = [get_order, tool(shop.list_orders), refund_order]
for each in tools:
    each.handle_tool_error = True

agent = create_agent(
    chat_model(scripts.orders),
    tools,
    system_prompt=orders.PROMPT,
    middleware=[
        HumanInTheLoopMiddleware({"refund_order": {"allowed_decisions": ["approve", "edit", "reject"]}})
    ],
    name="langgraph-agent",
)
app = MekikApp(
    with_approvals(agent, {"refund_order": refund_approval}),
    greeting="Hello! I'm a LangGraph agent. I can look up your orders and refund them.",
)
