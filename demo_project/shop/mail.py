"""Tell the managers when a refund waits for them."""

from typing import Any

from django.core.mail import mail_managers
from django.urls import reverse

from demo_project.shop.tools import APPROVE_REFUND


def tell_managers(*, permission: str | None, payload: Any, conversation_id: str, **kwargs: Any) -> None:
    if permission == APPROVE_REFUND:
        inbox = reverse("admin:mekik_django_interrupt_changelist")
        mail_managers(
            "A refund needs your decision",
            f"{payload['title']}\n\nConversation: {conversation_id}\nDecide at {inbox}",
        )
