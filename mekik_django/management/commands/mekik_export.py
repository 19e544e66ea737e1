from argparse import ArgumentParser
from base64 import b64encode
from datetime import timedelta
from typing import Any

from django.contrib.auth import get_user_model
from django.core.exceptions import ObjectDoesNotExist, ValidationError
from django.core.management.base import BaseCommand, CommandError
from django.db.models import Prefetch, QuerySet
from django.utils import timezone

from mekik_django.conf import mekik_settings
from mekik_django.engine.rules.records import Mail
from mekik_django.ilmek import codec
from mekik_django.management.selection import days, in_batches
from mekik_django.models import (
    Attachment,
    Conversation,
    FrameBatch,
    Interrupt,
    MailboxEntry,
    OutboxEntry,
    Turn,
    Vote,
)
from mekik_django.protocol.wire import clean_id, encode

BATCH_SIZE = 20


class Command(BaseCommand):
    help = "Write conversations to standard output as JSON Lines: one each, with turns, decisions and frames."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("ids", nargs="*", metavar="CONVERSATION_ID", help="only these conversations")
        parser.add_argument("--app", action="append", help="only this app; may be repeated")
        parser.add_argument("--user", metavar="USERNAME", help="only those of this Django user")
        parser.add_argument("--days", type=days, help="only those active in the last DAYS days")
        parser.add_argument("--files", action="store_true", help="also the bytes of attachments, in base64")

    def handle(self, *args: Any, **options: Any) -> None:
        chosen = _choose(options)
        interrupts = Interrupt.objects.using(chosen.db).select_related("answered_by")
        complete = chosen.order_by("id").prefetch_related(
            Prefetch("turns", Turn.objects.using(chosen.db).defer("request").order_by("number")),
            Prefetch("interrupts", interrupts.order_by("id")),
            Prefetch("interrupts__votes", Vote.objects.using(chosen.db).select_related("user")),
            Prefetch("batches", FrameBatch.objects.using(chosen.db).order_by("last_seq", "revision")),
            Prefetch("mailbox", MailboxEntry.objects.using(chosen.db).exclude(kind="spent").order_by("id")),
            Prefetch("attachments", Attachment.objects.using(chosen.db).order_by("created_at")),
            Prefetch("outbox", OutboxEntry.objects.using(chosen.db).order_by("id")),
        )
        for ids in in_batches(chosen, BATCH_SIZE):
            for conversation in complete.filter(id__in=ids):
                files = [self._file(row, options["files"]) for row in conversation.attachments.all()]
                self.stdout.write(encode({**_document(conversation), "attachments": files}))

    def _file(self, row: Attachment, with_bytes: bool) -> dict[str, Any]:
        entry = _pick(row, "id", "name", "content_type", "size", "created_at", "sent_at")
        if with_bytes:
            try:
                with row.open() as file:
                    entry["base64"] = b64encode(file.read()).decode()
            except FileNotFoundError:
                entry["base64"] = None
                self.stderr.write(f"The attachment {row.id} is missing from its storage.")
        return entry


def _choose(options: dict[str, Any]) -> QuerySet[Conversation]:
    chosen = Conversation.objects.using(mekik_settings().database)
    if ids := options["ids"]:
        chosen = chosen.filter(id__in=[id for id in ids if clean_id(id)])
        if missing := set(ids) - set(chosen.values_list("id", flat=True)):
            raise CommandError(f"No such conversation: {', '.join(map(ascii, sorted(missing)))}")
    if options["app"]:
        chosen = chosen.filter(app__in=options["app"])
    if options["days"] is not None:
        chosen = chosen.filter(updated_at__gte=timezone.now() - timedelta(days=options["days"]))
    if (name := options["user"]) is not None:
        users: Any = get_user_model()._default_manager.db_manager(chosen.db)
        try:
            chosen = chosen.filter(user=users.get_by_natural_key(name))
        except (ObjectDoesNotExist, ValidationError, ValueError):
            raise CommandError(f"No such user: {name!a}") from None
    return chosen


def _document(conversation: Conversation) -> dict[str, Any]:
    return {
        **_pick(conversation, "id", "app", "tenant", "title", "state", "created_at", "updated_at"),
        "owner": {"kind": conversation.owner_kind, "id": conversation.owner_id, "user": conversation.user_id},
        "turns": [
            {
                **_pick(turn, "number", "door", "status", "error", "start_seq", "started_at", "ended_at"),
                "notes": codec.loads(turn.notes),
            }
            for turn in conversation.turns.all()
        ],
        "interrupts": [
            {
                "id": row.interrupt_id,
                "turn": row.turn_number,
                **_pick(row, "state", "permission", "payload", "opened_at", "answer", "door", "answered_at"),
                "answered_by": row.answered_by.get_username() if row.answered_by else None,
                "use": row.use,
                "votes": [_vote(vote) for vote in row.votes.all()],
            }
            for row in conversation.interrupts.all()
        ],
        **_pick(conversation, "takeover", "takeover_reason", "staff_pk"),
        "mailbox": [_mail(row.record) for row in conversation.mailbox.all()],
        "outbox": [
            {
                **_pick(row, "event_id", "name", "target", "created_at", "attempts", "error"),
                "data": row.record.data,
            }
            for row in conversation.outbox.all()
        ],
        "frames": [frame for batch in conversation.batches.all() for frame in batch.frames],
    }


def _mail(mail: Mail) -> dict[str, Any]:
    # A turn's `meta` holds the customer's claims, which the export leaves out of the turns too.
    data = {key: value for key, value in mail.data.items() if key not in ("meta", "client_key", "cause")}
    return {"kind": mail.kind, "time": mail.time, "data": data}


def _vote(vote: Vote) -> dict[str, Any]:
    user = vote.user.get_username() if vote.user else None
    return {"user": user, **_pick(vote, "created_at", "door", "approved", "reason", "data", "void")}


def _pick(row: object, *names: str) -> dict[str, Any]:
    return {name: getattr(row, name) for name in names}
