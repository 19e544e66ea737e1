"""The refund desk's tools, with the rule for who approves a refund."""

from typing import Any

from demo_project.shop import tools as shop
from mekik_django import mekik
from mekik_django.agents import Approval, Policy, Tool

PROMPT = (
    "You work at a kitchen shop's refund desk. Look an order up before you refund it. A person approves "
    "each refund, so do not ask for confirmation yourself. Never claim a refund that a tool did not report."
)


def get_order(order_id: str, ctx: mekik.Context) -> dict[str, Any]:
    """Look an order up by its id, such as ORD-42, and show it to the customer."""
    order = find(order_id)
    mekik.ui(ctx, "order-card", order)
    return order


def find(order_id: str) -> dict[str, Any]:
    if (order := shop.get_order(order_id)) is None:
        raise mekik.UserError(f"There is no order {order_id}.")
    return order


def refund_approval(order_id: str) -> Approval:
    # The amount comes from the database. Nothing that the model says can lower it.
    order = find(order_id)
    if order["status"] == "refunded":
        raise mekik.UserError(f"{order['id']} has been refunded already.")
    props = {
        "orderId": order["id"],
        "item": order["item"],
        "amount": order["total"],
        "currency": order["currency"],
    }
    return Approval(
        title=f"Refund {order['total']} {order['currency']} for {order['id']}?",
        ui={"component": "approval-form", "props": props},
        permission=shop.APPROVE_REFUND if order["total"] > shop.MANAGER_LIMIT else None,
    )


LOOKUPS = [Tool(get_order), Tool(shop.list_orders)]
REFUND = Tool(shop.refund_order, Policy(approve=refund_approval, atomic=True))
TOOLS = [*LOOKUPS, REFUND]
