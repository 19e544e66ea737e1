"""Finds and reads conformance files."""

import json
from collections.abc import Iterable
from pathlib import Path

from mekik_django.replay.cases import Case, cases_in


class BrokenFile(Exception):
    """The file cannot be read, or is of a known kind but cannot be replayed."""


def own_fixtures() -> Path:
    """The project's fixtures: inside the package when it came from a wheel, else beside it."""
    package = Path(__file__).resolve().parent.parent
    installed = package / "fixtures" / "conformance"
    return installed if installed.is_dir() else package.parent / "conformance" / "fixtures"


def find(paths: Iterable[Path]) -> list[Path]:
    """The given files and the JSON files under the given folders, each once."""
    found: list[Path] = []
    for path in paths:
        if path.is_dir():
            found += sorted(p for p in path.rglob("*.[jJ][sS][oO][nN]") if not p.is_dir())
        else:
            found.append(path)
    return list(dict.fromkeys(found))


def replay_file(path: Path) -> list[Case] | None:
    """The file's cases, or `None` if it is JSON of no known kind. Raises `BrokenFile`."""
    try:
        document = json.loads(path.read_bytes())
    except OSError as error:
        raise BrokenFile(f"cannot be read: {error.strerror}") from error
    except (ValueError, RecursionError) as error:
        raise BrokenFile(f"is not valid JSON: {error}") from error
    try:
        return cases_in(document) if isinstance(document, dict) else None
    except KeyError as error:
        raise BrokenFile(f"lacks the field {error}") from error
    except (AttributeError, TypeError, ValueError) as error:
        raise BrokenFile(f"has a field of the wrong type or value: {error}") from error
