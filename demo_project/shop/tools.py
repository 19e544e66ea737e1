"""What the shop lets an agent do. The demo has no customer accounts, so every order is anyone's."""

from decimal import Decimal
from typing import Any

from demo_project.shop.forms import RefundForm
from demo_project.shop.models import Order, Refund
from mekik_django import mekik

#: A refund above this needs someone with the permission below.
MANAGER_LIMIT = Decimal(500)
APPROVE_REFUND = "shop.approve_refund"
#: A refund above this needs two people with that permission.
TWO_MANAGERS_LIMIT = Decimal(1500)


def who_decides(total: Decimal, amount: Decimal | None = None) -> dict[str, Any]:
    """Options for `mekik.decide` or an `Approval`. The order's total chooses, not the amount asked for."""
    if total <= MANAGER_LIMIT:
        return {}
    return {
        "permission": APPROVE_REFUND,
        "quorum": 2 if total > TWO_MANAGERS_LIMIT else 1,
        "form": RefundForm,
        "initial": {"amount": amount or total},
    }


def get_order(order_id: str) -> dict[str, Any] | None:
    """Look an order up by its id, such as ORD-42."""
    order = (
        Order.objects.filter(id=order_id.upper()).values("id", "item", "total", "currency", "status").first()
    )
    return dict(order) if order else None


def list_orders() -> list[str]:
    """The ids of the orders that can still be refunded."""
    return list(Order.objects.exclude(status="refunded").order_by("id").values_list("id", flat=True)[:10])


def refund_order(order_id: str, amount: Decimal | None = None) -> dict[str, Any]:
    """Refund an order. Leave the amount out to refund it in full."""
    orders = Order.objects.filter(id=order_id.upper())
    if (order := orders.first()) is None:
        raise mekik.UserError(f"There is no order {order_id}.")
    if amount is not None and not 0 < amount <= order.total:
        raise mekik.UserError(f"A refund for {order.id} is more than nothing, and at most {order.total}.")
    # The journal keeps one conversation from refunding twice. This conditional update keeps two conversations
    # from each refunding the same order.
    if not orders.exclude(status="refunded").update(status="refunded"):
        raise mekik.UserError(f"{order.id} has been refunded already.")
    refund = Refund.objects.create(order=order, amount=round(amount or order.total, 2))
    return {"refund": refund.pk, "amount": refund.amount, "currency": order.currency}
