"""The refund desk as a Pydantic AI agent."""

from typing import Any

from pydantic_ai import Agent, Tool

from demo_project.examples.shared import orders, scripts
from demo_project.examples.shared.pydantic_model import pydantic_model
from demo_project.shop import tools as shop
from mekik_django import MekikApp, mekik
from mekik_django.approvals import Policy, with_approvals


def get_order(order_id: str) -> dict[str, Any]:
    """Look an order up by its id, such as ORD-42, and show it to the customer."""
    return orders.get_order(order_id, mekik.get_context())


agent = Agent(
    pydantic_model(scripts.orders),
    name="pydantic-agent",
    instructions=orders.PROMPT,
    tools=[get_order, shop.list_orders, Tool(shop.refund_order, requires_approval=True)],
)
app = MekikApp(
    with_approvals(agent, {"refund_order": Policy(approve=orders.refund_approval, atomic=True)}),
    greeting="Hello! I'm a Pydantic AI agent. I can look up your orders and refund them.",
)
