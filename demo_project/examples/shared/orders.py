"""The refund desk's tools, with the rule for who approves a refund."""

from decimal import Decimal
from typing import Any

from demo_project.shop import tools as shop
from mekik_django import mekik
from mekik_django.agents import Policy, Tool
from mekik_django.approvals import Approval

PROMPT = (
    "You work at a kitchen shop's refund desk. Look an order up before you refund it. A person approves "
    "each refund, so do not ask for confirmation yourself. If it is unclear whether the customer wants a "
    "refund, or of which order, ask. Never claim a refund that a tool did not report."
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


def refund_approval(order_id: str, amount: Decimal | None = None) -> Approval:
    # The total comes from the database, so nothing that the model says can choose an easier approver.
    order = find(order_id)
    if order["status"] == "refunded":
        raise mekik.UserError(f"{order['id']} has been refunded already.")
    asked = amount or order["total"]
    props = {"orderId": order["id"], "item": order["item"], "amount": asked, "currency": order["currency"]}
    return Approval(
        title=f"Refund {asked} {order['currency']} for {order['id']}?",
        ui={"component": "approval-form", "props": props},
        **shop.who_decides(order["total"], amount),
    )


LOOKUPS = [Tool(get_order), Tool(shop.list_orders)]
REFUND = Tool(shop.refund_order, Policy(approve=refund_approval, atomic=True))
TOOLS = [*LOOKUPS, REFUND]
