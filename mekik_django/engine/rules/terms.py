"""Binds an answer to the terms that it was given under: the pause's permission and its form.

A journal finds an answer by key alone, and a node may ask differently on its next pass: after a deploy, or
when a tool that failed now works. So a customer's yes could otherwise reach a question meant for staff.
The terms are bytes, which no client's JSON can hold.
"""

import json
from collections.abc import Mapping
from typing import Any


def terms_of(rules: Mapping[str, Any]) -> bytes | None:
    # A pause with a check belongs to a runtime that fixes its question itself, and takes the bare answer.
    terms = [rules.get("permission"), rules.get("form")]
    return json.dumps(terms).encode() if any(terms) and "check" not in rules else None


def seal(rules: Mapping[str, Any], value: Any) -> Any:
    terms = terms_of(rules)
    return value if terms is None else {"terms": terms, "value": value}


def unseal(answer: Any) -> tuple[bytes | None, Any]:
    if isinstance(answer, Mapping) and isinstance(answer.get("terms"), bytes):
        return answer["terms"], answer["value"]
    return None, answer
