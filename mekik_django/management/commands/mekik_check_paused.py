import asyncio
from argparse import ArgumentParser
from typing import Any

from django.core.management.base import BaseCommand, CommandError

from mekik_django.app import MekikApp, service_of
from mekik_django.conf import mekik_settings
from mekik_django.engine.worker.rehearsing import rehearse
from mekik_django.ilmek.rehearsal import Rehearsal
from mekik_django.models import Conversation
from mekik_django.routes import project_apps


class Command(BaseCommand):
    help = "Say which paused conversations this code could not resume. It runs no step, and writes nothing."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("--app", action="append", help="only this app; may be repeated")

    def handle(self, *args: Any, **options: Any) -> None:
        apps = project_apps()
        paused = Conversation.objects.using(mekik_settings().database).filter(state=Conversation.State.PAUSED)
        if names := options["app"]:
            # A misspelt name would check nothing, and pass.
            if unknown := [name for name in names if name not in apps]:
                raise CommandError(
                    f"No mounted app is named {unknown[0]!r}. There are: {', '.join(sorted(apps))}."
                )
            paused = paused.filter(app__in=names)
        found = asyncio.run(self._check(apps, list(paused.order_by("app", "id").values_list("app", "id"))))
        faulty, doubtful = (sum(bool(getattr(each, kind)) for each in found) for kind in ("faults", "doubts"))
        summary = f"Checked {len(found)} paused conversation(s), {doubtful} of them only in part."
        if faulty:
            raise CommandError(f"{summary} {faulty} would not resume as they were left.")
        self.stdout.write(f"{summary} Found nothing wrong.")

    async def _check(self, apps: dict[str, MekikApp], paused: list[tuple[str, str]]) -> list[Rehearsal]:
        results = []
        for name, id in paused:
            if name in apps:
                found = await rehearse(service_of(apps[name]).app, id)
            else:
                found = Rehearsal(["ASGI_APPLICATION and ROOT_URLCONF mount no app of that name"])
            if found is not None:
                results.append(found)
                for fault in found.faults:
                    self.stdout.write(f"{name} {id}: {fault}", self.style.ERROR)
                for doubt in found.doubts:
                    self.stdout.write(f"{name} {id}: not checked in full: {doubt}")
        return results
