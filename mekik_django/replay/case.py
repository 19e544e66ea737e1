"""One replayed case: what the file expects beside what this implementation gave."""

import difflib
import json
from dataclasses import dataclass
from typing import Any

from mekik_django.protocol.canonical import canonical_json

__all__ = ["Case"]


@dataclass(frozen=True)
class Case:
    name: str
    expected: Any
    actual: Any

    @property
    def passed(self) -> bool:
        # Not `==`, for which True is 1.
        return canonical_json(self.expected) == canonical_json(self.actual)

    def diff(self) -> list[str]:
        """The lines of a unified diff from the expected value to the actual one."""
        expected, actual = _lines(self.expected), _lines(self.actual)
        return list(difflib.unified_diff(expected, actual, "expected", "actual", lineterm=""))


def _lines(value: Any) -> list[str]:
    # ASCII, so that characters that look alike or are invisible show how they differ.
    return json.dumps(json.loads(canonical_json(value)), indent=2).split("\n")
