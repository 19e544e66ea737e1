"""Tell the managers when a refund waits for them."""

from typing import Any

from django.conf import settings
from django.core.mail import send_mail

from demo_project.shop.tools import APPROVE_REFUND


def tell_managers(
    *, permission: str | None, payload: Any, conversation_id: str, admin_url: str, **kwargs: Any
) -> None:
    if permission == APPROVE_REFUND:
        send_mail(
            "A refund needs your decision",
            f"{payload['title']}\n\nConversation: {conversation_id}\nDecide at {admin_url}",
            "desk@shop.example",
            settings.SHOP_MANAGERS,
        )
