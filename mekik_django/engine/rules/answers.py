"""What an answer says: yes or no, and which button it came from."""

import json
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

APPROVE = {"approved": True}
REJECT = {"approved": False}
#: An answer to a form is the form's fields merged with the button's value. If that value is not a JSON
#: object, it goes under this key instead.
BUTTON = "$button"


class Verdict(NamedTuple):
    """The answer to a decision."""

    approved: bool
    reason: str
    #: A form's fields, as they were sent.
    data: Mapping[str, Any]


def is_approved(answer: object) -> bool:
    """Whether an answer is `True`, a dict whose `approved` is `True`, or the default button's `"Approve"`."""
    if isinstance(answer, Mapping):
        return answer.get("approved") is True
    return answer is True or (isinstance(answer, str) and answer == "Approve")


def yes_or_no(answer: Any) -> bool | None:
    """`True` if the answer approves, `False` if it rejects, and `None` if it does neither."""
    if is_approved(answer):
        return True
    if isinstance(answer, Mapping):
        return False if answer.get("approved") is False else None
    return False if answer is False or answer in ("Reject", "Cancel") else None


def read_verdict(answer: Any) -> Verdict:
    """Parse the answer to a decision, or raise `ValueError`.

    An unknown key is an error too. Whoever sends `{"approved": true, "amount": 5}` may believe that they
    changed the amount, and must not approve the original one by mistake.
    """
    approved, given = yes_or_no(answer), answer if isinstance(answer, Mapping) else {}
    reason, data = given.get("reason"), given.get("data")
    well_typed = isinstance(reason, str | None) and isinstance(data, Mapping | None)
    if approved is None or not well_typed or given.keys() - {"approved", "reason", "data"}:
        raise ValueError('Answer {"approved": true or false}, and at most a "reason" and the form\'s "data".')
    return Verdict(approved, (reason or "").strip(), data or {})


def with_fields(button: Any, fields: Mapping[str, Any], *, as_decision: bool) -> dict[str, Any]:
    """The answer that gives a button's value together with a form's fields."""
    if as_decision:
        return {**button, "data": dict(fields)} if is_approved(button) else dict(button)
    return {**fields, **(button if isinstance(button, Mapping) else {BUTTON: button})}


def button_in(answer: Any, values: Sequence[Any]) -> tuple[Any, dict[str, Any]] | None:
    """Find which of these buttons' values the answer holds. Returns it with the answer's other keys."""
    given = dict(answer) if isinstance(answer, Mapping) else {BUTTON: answer}
    candidates = [(value, value if isinstance(value, Mapping) else {BUTTON: value}) for value in values]
    # If the answer holds the values of two buttons, the value with more keys is the one that was meant.
    for value, keys in sorted(candidates, key=lambda pair: -len(pair[1])):
        if all(key in given and same_json(given[key], keys[key]) for key in keys):
            return value, {key: item for key, item in given.items() if key not in keys}
    return None


def same_json(one: Any, other: Any) -> bool:
    """Whether two values are equal as JSON, in which 1 and `True` differ."""
    return json.dumps(one, sort_keys=True, default=repr) == json.dumps(other, sort_keys=True, default=repr)
