import time
from argparse import ArgumentParser
from datetime import timedelta
from typing import Any

from django.core.management.base import BaseCommand, CommandError
from django.db import connections
from django.db.models import Exists, OuterRef, Q, QuerySet
from django.utils import timezone

from mekik_django.conf import mekik_settings
from mekik_django.management.files import prune_files
from mekik_django.management.selection import days, in_batches
from mekik_django.models import (
    CheckpointPiece,
    Conversation,
    Interrupt,
    LangGraphItem,
    MailboxEntry,
    OutboxEntry,
    TokenUsage,
    Vote,
)
from mekik_django.stores.transactions import writing

#: SQLite's other writers poll for the lock at most this far apart, and get it only in a gap.
SQLITE_REST_SECONDS = 0.1


class Command(BaseCommand):
    help = "Delete old conversations with all that they hold. Those with unfinished work are kept."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("--days", type=days, required=True, help="days since the last activity")
        parser.add_argument("--app", action="append", help="only this app; may be repeated")
        parser.add_argument("--empty", action="store_true", help="only those in which no turn ever ran")
        parser.add_argument("--usage", action="store_true", help="also delete token usage of that age")
        parser.add_argument(
            "--memories",
            action="store_true",
            help="also delete what graphs filed under owners' ids that long ago",
        )
        parser.add_argument("--batch-size", type=int, default=200, help="conversations per transaction")
        parser.add_argument("--dry-run", action="store_true", help="count, and delete nothing")

    def handle(self, *args: Any, **options: Any) -> None:
        alias = mekik_settings().database
        long_ago = timezone.now() - timedelta(days=options["days"])
        of_the_apps = Q(app__in=options["app"]) if options["app"] else Q()
        old = Conversation.objects.using(alias).filter(of_the_apps, updated_at__lt=long_ago)
        if options["empty"]:
            old = old.filter(turn_number=0)
        if options["batch_size"] < 1:
            raise CommandError("--batch-size must be at least 1.")
        if options["memories"] and options["app"]:
            raise CommandError("--memories cannot go with --app, because all apps share one store.")
        at_rest = Q(state__in=[Conversation.State.IDLE, Conversation.State.FAILED])
        undelivered = OutboxEntry.objects.filter(conversation=OuterRef("pk"))
        settled = Q(queued=0, mailbox_due=None, takeover="") & ~Q(Exists(undelivered))
        doomed = old.filter(at_rest, settled)
        if options["dry_run"]:
            done = f"Would delete {doomed.count()}"
        else:
            done = f"Deleted {self._delete(doomed, options['batch_size'])}"
        if options["verbosity"]:
            kept = f"Kept {old.exclude(at_rest).count()} that are paused or running"
            if waiting := old.filter(at_rest).exclude(settled).count():
                kept += f", and {waiting} that wait for staff, a timer or the delivery of an event"
            self.stdout.write(f"{done} conversation(s). {kept}.")
        conversations = Conversation.objects.using(alias).filter(of_the_apps)
        files = prune_files(conversations, options["batch_size"], dry_run=options["dry_run"])
        if files and options["verbosity"]:
            verb = "Would delete" if options["dry_run"] else "Deleted"
            self.stdout.write(f"{verb} {files} file(s) that were never sent, or whose conversation is gone.")
        if options["usage"]:
            usage = TokenUsage.objects.using(alias).filter(of_the_apps, created_at__lt=long_ago)
            self._prune(usage, "row(s) of token usage", options)
        if options["memories"]:
            items = LangGraphItem.objects.using(alias).filter(updated_at__lt=long_ago).exclude(owner_key="")
            self._prune(items, "item(s) of the store", options)

    def _prune(self, rows: QuerySet[Any], what: str, options: dict[str, Any]) -> None:
        count = rows.count()
        if not options["dry_run"]:
            for ids in in_batches(rows, options["batch_size"]):
                rows.filter(id__in=ids).delete()
        if options["verbosity"]:
            self.stdout.write(f"{'Would delete' if options['dry_run'] else 'Deleted'} {count} {what}.")

    def _delete(self, doomed: QuerySet[Conversation], size: int) -> int:
        deleted = 0
        for ids in in_batches(doomed, size):
            if deleted and connections[doomed.db].vendor == "sqlite":
                time.sleep(SQLITE_REST_SECONDS)
            with writing(doomed.db):
                # Read again under the lock: a turn may have begun since the ids were listed.
                still = list(doomed.filter(id__in=ids).select_for_update().values_list("id", flat=True))
                Conversation.objects.using(doomed.db).filter(id__in=still).delete()
            deleted += len(still)
        # A process of release 0.1.0 deletes a conversation without its votes, mailbox, outbox and pieces.
        for model, parent in (
            (Vote, "interrupt"),
            (MailboxEntry, "conversation"),
            (OutboxEntry, "conversation"),
            (CheckpointPiece, "conversation"),
        ):
            parents = (Interrupt if model is Vote else Conversation).objects.filter(pk=OuterRef(parent))
            model.objects.using(doomed.db).exclude(Exists(parents)).delete()
        return deleted
