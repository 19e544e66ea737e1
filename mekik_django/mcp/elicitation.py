"""Pauses as MCP elicitations: the client asks its user, then repeats its call with the answers."""

import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from django.core import signing

from mekik_django.doors.door import Json
from mekik_django.doors.results import TurnResult, by_label, is_question, plain, value_of
from mekik_django.doors.rpc import invalid, without_none
from mekik_django.engine.rules.answers import with_fields
from mekik_django.engine.rules.records import Owner
from mekik_django.protocol.errors import InvalidAnswer

#: When a pause has both a form and buttons, the chosen button is an extra field of this name.
_BUTTON = "_button"
_TYPES = {"checkbox": "boolean", "number": "number"}
_FORMATS = {"email": "email", "url": "uri", "date": "date"}
#: Words in a field's name or label that mark it as a secret, whatever its widget.
_SECRET = re.compile(
    r"\b(pass ?(word|wd|phrase|code)|secret|token|credentials?|(api|access|private) ?key|pin|t?otp|cv[vc]2?"
    r"|(card|cc) ?(number|no)|credit ?card|(security|verification|recovery|one time|2fa|mfa) code)\d*\b"
)


def ask(conversation_id: str, result: TurnResult, owner: Owner, problem: str) -> Json | None:
    """The `input_required` result, or `None` if no pause is a question for the client's user."""
    questions = [entry for entry in result.pending if is_question(entry) and not asks_for_secret(entry)]
    if not questions:
        return None
    requests = {
        entry["id"]: {
            "method": "elicitation/create",
            "params": {
                "mode": "form",
                "message": "\n\n".join(filter(None, [problem, result.reply, _question(entry["payload"])])),
                "requestedSchema": _schema(entry),
            },
        }
        for entry in questions
    }
    state = signing.dumps([conversation_id, list(requests)], salt=_salt(owner))
    return {"resultType": "input_required", "inputRequests": requests, "requestState": state}


def asks_for_secret(entry: Json) -> bool:
    """MCP forbids asking for a password, a key or a payment credential in a client's form."""
    return any(map(_is_secret, _editable_fields(entry)))


def _editable_fields(entry: Json) -> list[Json]:
    fields = _records(entry.get("fields"), "name")
    return [field for field in fields if isinstance(field.get("name"), str) and not field.get("disabled")]


def _records(items: Any, key: str) -> list[Json]:
    """A list's items as objects. As in the widget's forms, a bare value stands for `{key: value}`."""
    return (
        [each if isinstance(each, dict) else {key: each} for each in items] if isinstance(items, list) else []
    )


def _is_secret(field: Json) -> bool:
    kind = field.get("type")
    if kind == "checkbox" or field.get("options"):
        return False
    spelled = f"{field['name']}, {field.get('label', '')}"
    words = re.sub(r"[_-]|(?<=[a-z])(?=[A-Z])", " ", spelled).lower()
    return kind == "password" or bool(_SECRET.search(words))


def read_state(state: Any, owner: Owner) -> tuple[str, list[str]]:
    """The ids of the conversation and of the pauses that were asked, from a `requestState`.

    The state needs no expiry: each pause can be answered only once, so an old state can repeat nothing.
    """
    try:
        conversation_id, asked = signing.loads(str(state), salt=_salt(owner))
    except (signing.BadSignature, UnicodeError):
        raise invalid("`requestState` was not issued to this caller by this server") from None
    return conversation_id, asked


def answers_in(responses: Any, questions: Sequence[Json]) -> Json:
    """The answers that the user gave. To decline or dismiss a question is not to answer it."""
    answers = {}
    for entry in questions:
        response = responses.get(entry["id"]) if isinstance(responses, dict) else None
        if isinstance(response, dict) and response.get("action") == "accept":
            content = response.get("content")
            answers[entry["id"]] = _answer(entry, content if isinstance(content, dict) else {})
    return answers


def _answer(entry: Json, content: Json) -> Any:
    if not entry.get("fields"):
        return _chosen(entry, content, "answer")
    if not entry.get("sendWith") or (entry["sendWith"] == "button" and _BUTTON not in content):
        return content
    fields = {name: value for name, value in content.items() if name != _BUTTON}
    return with_fields(_chosen(entry, content, _BUTTON), fields, as_decision=entry["sendWith"] == "decision")


def _chosen(entry: Json, content: Json, name: str) -> Any:
    text = content.get(name)
    if not isinstance(text, str):
        raise InvalidAnswer(entry["id"], {name: ["This field is required."]})
    if not entry.get("actions"):
        return text
    if action := by_label(entry["actions"], text):
        return value_of(action)
    raise InvalidAnswer(entry["id"], {name: ["Choose one of the options."]})


def _salt(owner: Owner) -> str:
    return f"mekik_django.mcp:{owner.key}"


def _question(payload: Any) -> str:
    if not isinstance(payload, dict):
        return plain(payload)
    # Whoever approves must see all that they approve, not only its title.
    title = [plain(payload["title"])] if "title" in payload else []
    details = [f"{key}: {plain(value)}" for key, value in payload.items() if key != "title"]
    return "\n".join(title + details) or "The agent needs an answer."


def _schema(entry: Json) -> Json:
    labels = [action["label"] for action in entry.get("actions", ())]
    answer = without_none(type="string", title="Answer", enum=labels or None)
    if not entry.get("fields"):
        return {"type": "object", "properties": {"answer": answer}, "required": ["answer"]}
    fields = _editable_fields(entry)
    properties = {field["name"]: _property(field) for field in fields}
    if entry.get("sendWith"):
        # A rejection needs no field. An approval that lacks one is refused, and asked again.
        return {"type": "object", "properties": {**properties, _BUTTON: answer}, "required": [_BUTTON]}
    required = [field["name"] for field in fields if field.get("required")]
    return {"type": "object", "properties": properties, "required": required}


def _default(field: Json) -> Any:
    """The field's initial value, in the type of its property."""
    value, kind = field.get("value"), field.get("type")
    if value is None:
        return None
    if kind == "number":
        with suppress(TypeError, ValueError):
            return float(value)
        return None
    if kind == "checkbox":
        return value is True
    return [str(each) for each in value] if isinstance(value, list) else str(value)


def _choice(option: Json) -> Json:
    value = option.get("value", option.get("label"))
    return {"const": value, "title": option.get("label", value)}


def _property(field: Json) -> Json:
    about = without_none(title=field.get("label"), description=field.get("help"), default=_default(field))
    choices = [_choice(option) for option in _records(field.get("options"), "label")]
    if choices and field.get("multiple"):
        return {"type": "array", "items": {"anyOf": choices}, **about}
    if choices:
        return {"type": "string", "oneOf": choices, **about}
    kind = field.get("type", "text")
    return without_none(type=_TYPES.get(kind, "string"), format=_FORMATS.get(kind), **about)
