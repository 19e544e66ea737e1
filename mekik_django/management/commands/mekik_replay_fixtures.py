"""`manage.py mekik_replay_fixtures [PATH ...]`: check this implementation against conformance files."""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from django.core.management.base import BaseCommand, CommandError, CommandParser

from mekik_django.replay.files import BrokenFile, find, own_fixtures, replay_file


class Command(BaseCommand):
    help = "Replay mekik/1 conformance files, and show where this implementation differs from them."
    requires_system_checks = []

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument(
            "paths",
            nargs="*",
            type=Path,
            metavar="PATH",
            help="JSON files, or folders to search for them. By default, mekik-django's own fixtures.",
        )

    def handle(self, *args: str, paths: list[Path], **options: Any) -> None:
        paths = paths or [own_fixtures()]
        tally: Counter[str] = Counter()
        for path in find(paths):
            for verdict, text in _verdicts(path):
                tally[verdict] += 1
                style = {"ok": self.style.SUCCESS, "skip": self.style.WARNING}.get(verdict, self.style.ERROR)
                line = f"{style(verdict.ljust(4))} {path}: {text}"
                # A name may hold half a surrogate pair, which no terminal can be sent.
                self.stdout.write(line.encode(errors="backslashreplace").decode())
        summary = f"{tally['ok']} passed, {tally['FAIL']} failed, {tally['skip']} not understood"
        if tally["FAIL"]:
            raise CommandError(summary)
        if not tally["ok"]:
            raise CommandError(f"found no conformance case in {', '.join(map(str, paths))}")
        self.stdout.write(summary)


def _verdicts(path: Path) -> Iterator[tuple[str, str]]:
    try:
        cases = replay_file(path)
    except BrokenFile as error:
        yield "FAIL", str(error)
        return
    if cases is None:
        yield "skip", "not a kind of conformance file that this version understands"
        return
    for case in cases:
        if case.passed:
            yield "ok", case.name
        else:
            yield "FAIL", "\n    ".join([str(case.name), *case.diff()])
