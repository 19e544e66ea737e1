"""Applies a pause's rules: prepares its form before it opens, and checks each answer that it gets."""

import logging
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from django.core.exceptions import ImproperlyConfigured
from django.utils.module_loading import import_string

from mekik_django.access.permissions import doubt_about
from mekik_django.engine.rules.answers import is_approved, yes_or_no
from mekik_django.engine.rules.questions import ASK, DECIDE, Pause, Vote
from mekik_django.integration import forms
from mekik_django.integration.decisions import NO_FORM, read_decision
from mekik_django.integration.form_fields import described
from mekik_django.protocol.errors import InvalidAnswer
from mekik_django.protocol.wire import to_wire

logger = logging.getLogger("mekik_django")

#: The functions that check an answer. A stored pause holds only the key, so that a function can be moved.
CHECKS = {
    "decision": "mekik_django.langgraph.answers.check_decision",
    # The same check, for a tool call with a quorum, an object or a form. Release 0.1.0 would ignore those
    # rules. It does not know this key, so it fails on such an answer and cannot accept one wrongly.
    "review": "mekik_django.langgraph.answers.check_decision",
    "schema": "mekik_django.langgraph.answers.check_schema",
}


def takes_verdict(pause: Pause) -> bool:
    """Whether its answer is `{approved, reason, data}`."""
    return pause.rules.check in (DECIDE, "decision", "review")


def prepare(pause: Pause) -> Pause:
    rules = pause.rules
    if rules.permission and (doubt := doubt_about(rules.permission)):
        logger.warning("A pause of %s waits for staff. %s", pause.conversation_id, doubt)
    if rules.form is None:
        return pause
    form = forms.build(pause)
    if form.is_multipart():
        raise ImproperlyConfigured(f"{rules.form} has a file field, which no answer can carry")
    if takes_verdict(pause):
        prefill = forms.store({bound.name: bound.initial for bound in form})
        pause = replace(pause, rules=replace(rules, prefill=prefill))
    props: dict[str, Any] = {"fields": to_wire(described(form))}
    if pause.buttons:
        props["sendWith"] = "decision" if takes_verdict(pause) else "button"
    ui = {"component": "genui-form", "props": props}
    return pause if "ui" in pause.data else replace(pause, data={**pause.data, "ui": ui})


def read_answer(pause: Pause, answer: Any) -> Vote:
    _refuse_edit_without_form(pause, answer)
    if pause.rules.check == DECIDE:
        return read_decision(pause, answer)
    if pause.rules.check == ASK:
        if not isinstance(answer, str):
            raise InvalidAnswer(pause.id, {"__all__": ["Answer with text."]})
        return Vote(answer, answer)
    if pause.rules.check is not None:
        vote: Vote = import_string(CHECKS[pause.rules.check])(pause, answer)
        return vote
    if pause.rules.form is not None:
        return _read_form(pause, answer)
    reason = answer.get("reason") if isinstance(answer, Mapping) else None
    return Vote(answer, answer, approved=yes_or_no(answer), reason=reason if isinstance(reason, str) else "")


def _refuse_edit_without_form(pause: Pause, answer: Any) -> None:
    """Refuse an approval of a tool call that also tries to edit it, when the pause has no form for that.

    Whoever sends `{"approved": true, "amount": 5}` does not mean to approve the call with its original
    amount.
    """
    if pause.rules.arguments is None or not (isinstance(answer, Mapping) and is_approved(answer)):
        return
    _, fields = pause.pressed(answer) or (None, answer)
    if fields.get("data") or fields.keys() & set(pause.rules.arguments) - {"approved", "reason"}:
        raise InvalidAnswer(pause.id, {"__all__": [NO_FORM]})


def _read_form(pause: Pause, answer: Any) -> Vote:
    pressed = pause.pressed(answer)
    if pressed is None:
        data, labels = forms.clean(pause, answer)
        return Vote(answer, data, data=data, labels=labels)
    button, fields = pressed
    data, labels = forms.clean(pause, fields, optional=not is_approved(button))
    value = forms.merged(data, button) if isinstance(button, Mapping) else button
    return Vote(answer, value, approved=yes_or_no(button), data=data, labels=labels)
