"""Token usage. A draft that has none costs no statement here."""

from collections.abc import Sequence
from dataclasses import asdict
from datetime import timedelta

from django.db.models import F, Sum
from django.utils import timezone

from mekik_django.engine.rules.draft import Draft
from mekik_django.engine.rules.records import ConversationRecord, Usage
from mekik_django.models import TokenUsage
from mekik_django.protocol.ids import now_ms


class OrmUsageStore:
    def __init__(self, alias: str) -> None:
        self._rows = TokenUsage.objects.db_manager(alias)

    def spent(self, usage_key: str, since: int) -> int:
        start = timezone.now() - timedelta(milliseconds=now_ms() - since)
        rows = self._rows.filter(usage_key=usage_key, created_at__gte=start)
        return int(rows.aggregate(tokens=Sum(F("input_tokens") + F("output_tokens"), default=0))["tokens"])

    def save(self, drafts: Sequence[Draft]) -> None:
        if rows := [_new_row(draft.conversation, usage) for draft in drafts for usage in draft.usage]:
            self._rows.bulk_create(rows)


def _new_row(conversation: ConversationRecord, usage: Usage) -> TokenUsage:
    owner, now = conversation.owner, timezone.now()
    return TokenUsage(
        app=conversation.app,
        owner_kind=owner.kind,
        owner_id=owner.id,
        user_id=owner.user_pk,
        tenant=owner.tenant,
        conversation_id=conversation.id,
        turn_number=conversation.turn,
        created_at=now,
        day=now.astimezone(timezone.get_default_timezone()).date(),
        usage_key=conversation.usage_key,
        **asdict(usage),
    )
