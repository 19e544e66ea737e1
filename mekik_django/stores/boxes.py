"""The mailbox and the outbox. A draft that touches neither costs no statement here."""

from collections.abc import Collection, Sequence

from django.db.models import Min

from mekik_django.engine.rules.draft import Draft
from mekik_django.engine.rules.records import Delivery, Mail, MailKind
from mekik_django.ilmek import codec
from mekik_django.models import MailboxEntry, OutboxEntry
from mekik_django.stores.sql import Table


class OrmMailboxStore:
    def __init__(self, alias: str) -> None:
        self._rows = MailboxEntry.objects.db_manager(alias)
        self._table = Table(MailboxEntry, alias)

    def get(self, key: str) -> Mail | None:
        return next((row.record for row in self._rows.filter(mail_key=key)), None)

    def waiting(self, conversation_id: str, kinds: Collection[MailKind]) -> list[Mail]:
        rows = self._rows.filter(conversation_id=conversation_id, kind__in=kinds)
        return [row.record for row in rows.order_by("pk")]

    def save(self, drafts: Sequence[Draft]) -> None:
        self._table.delete("mail_key", [key for draft in drafts for key in draft.mail])
        rows = [
            (draft.conversation.id, mail.key, mail.kind, mail.time, codec.dumps(mail.data))
            for draft in drafts
            for mail in draft.mail.values()
            if mail
        ]
        self._table.insert(("conversation_id", "mail_key", "kind", "time", "document"), rows)


class OrmOutboxStore:
    def __init__(self, alias: str) -> None:
        self._rows = OutboxEntry.objects.db_manager(alias)
        self._table = Table(OutboxEntry, alias)

    def get(self, key: str) -> Delivery | None:
        return next((row.record for row in self._rows.filter(delivery_key=key)), None)

    def next_up(self, conversation_id: str) -> list[Delivery]:
        firsts = self._rows.filter(conversation_id=conversation_id).values("target").annotate(first=Min("pk"))
        return [row.record for row in self._rows.filter(pk__in=firsts.values("first")).order_by("pk")]

    def save(self, drafts: Sequence[Draft]) -> None:
        if new := [delivery for draft in drafts for delivery in draft.new_deliveries]:
            self._rows.bulk_create(map(_new_entry, new))
        changes = [change for draft in drafts for change in draft.deliveries.items()]
        self._table.delete("delivery_key", [key for key, delivery in changes if delivery is None])
        self._table.update(
            ("due", "attempts", "holder", "error"),
            ["delivery_key"],
            [(each.due, each.attempts, each.holder, each.error, key) for key, each in changes if each],
        )


def _new_entry(delivery: Delivery) -> OutboxEntry:
    plain = {
        name: getattr(delivery, name) for name in ("conversation_id", "target", "event_id", "name", "due")
    }
    return OutboxEntry(delivery_key=delivery.key, document=codec.dumps(delivery.data), **plain)
