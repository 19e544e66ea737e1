"""What the shop lets an agent do. The demo has no customer accounts, so every order is anyone's."""

from decimal import Decimal
from typing import Any

from demo_project.shop.models import Order, Refund
from mekik_django import mekik

#: A refund above this needs someone with the permission below.
MANAGER_LIMIT = Decimal(500)
APPROVE_REFUND = "shop.approve_refund"


def get_order(order_id: str) -> dict[str, Any] | None:
    """Look an order up by its id, such as ORD-42."""
    order = (
        Order.objects.filter(id=order_id.upper()).values("id", "item", "total", "currency", "status").first()
    )
    return dict(order) if order else None


def list_orders() -> list[str]:
    """The ids of the orders that can still be refunded."""
    return list(Order.objects.exclude(status="refunded").order_by("id").values_list("id", flat=True)[:10])


def refund_order(order_id: str) -> dict[str, Any]:
    """Refund an order in full."""
    # The journal keeps one conversation from refunding twice. This update keeps two from doing so.
    if not Order.objects.filter(id=order_id.upper()).exclude(status="refunded").update(status="refunded"):
        raise mekik.UserError(f"{order_id} is unknown, or has been refunded already.")
    order = Order.objects.get(id=order_id.upper())
    refund = Refund.objects.create(order=order, amount=order.total)
    return {"refund": refund.pk, "amount": refund.amount, "currency": order.currency}
