"""Reading the answer to a decision: a yes or a no, a reason, and the form's data."""

from dataclasses import replace
from typing import Any

from mekik_django.engine.rules.answers import read_verdict
from mekik_django.engine.rules.questions import Pause, Vote
from mekik_django.integration import forms
from mekik_django.protocol.errors import InvalidAnswer

NO_FORM = "This question has no form, so nothing can be edited."


def read_decision(pause: Pause, answer: Any) -> Vote:
    try:
        approved, reason, data = read_verdict(answer)
    except ValueError as error:
        raise InvalidAnswer(pause.id, {"__all__": [str(error)]}) from None
    vote = Vote(answer, approved, approved=approved, reason=reason)
    if approved and pause.rules.form:
        filled = forms.clean(pause, data, prefilled=True)
        return replace(vote, data=filled.data, labels=filled.labels)
    if approved and data:
        raise InvalidAnswer(pause.id, {"__all__": [NO_FORM]})
    return vote
