"""An interrupt as one member of staff sees it: what it asks, how to answer it, and who decided."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from typing import Any

from django import forms
from django.core.exceptions import ImproperlyConfigured
from django.http import HttpRequest
from django.utils.safestring import SafeString
from django.utils.text import Truncator
from django.utils.translation import gettext as _

from mekik_django.access.permissions import Verdict, may_answer
from mekik_django.admin.base import may
from mekik_django.admin.values import as_html, as_json, as_time
from mekik_django.integration.forms import form_class
from mekik_django.models import Interrupt
from mekik_django.protocol.errors import BadRequest
from mekik_django.protocol.wire import decode, to_wire

#: The payload's keys that the chat takes for the question.
TITLE_KEYS = ("title", "message", "question", "text")


@dataclass(frozen=True)
class Button:
    label: str
    value: Any


class Question:
    def __init__(self, request: HttpRequest, row: Interrupt) -> None:
        self.row = row
        self._request = request
        self._pause = row.record
        payload = row.payload
        self._facts = dict(payload) if isinstance(payload, Mapping) else {"title": payload}
        key = next((key for key in TITLE_KEYS if isinstance(self._facts.get(key), str)), None)
        self._title: str = self._facts.pop(key) if key else ""

    @property
    def title(self) -> str:
        data = self._pause.data
        if self._title:
            return self._title
        if "tool" in data:
            return _("Waiting for a tool in the customer's browser")
        if "event" in data:
            return _("Waiting for the event “%(name)s”") % {"name": data["event"]}
        return _("Approval required")

    @property
    def short_title(self) -> str:
        return Truncator(self.title[:200]).chars(80)

    @property
    def details(self) -> list[SafeString]:
        data = self._pause.data
        ui = data.get("ui")
        props = ui.get("props") if isinstance(ui, Mapping) else None
        if self._pause.rules.form and isinstance(ui, Mapping) and ui.get("component") == "genui-form":
            props = None
        facts = {key: value for key, value in self._facts.items() if value is not None}
        return [as_html(part) for part in (facts, props, data.get("tool")) if part]

    @property
    def is_open(self) -> bool:
        return self.row.state == Interrupt.State.OPEN

    @property
    def deadline(self) -> datetime | None:
        return None if self.row.deadline is None else as_time(self.row.deadline)

    @property
    def default(self) -> str:
        return self.name_of(self._pause.rules.default)

    @cached_property
    def obstacle(self) -> str:
        """Why this user cannot answer, if they cannot. The engine checks a staff pause again."""
        permission = self.row.permission
        if not may(self._request, "view", "interrupt"):
            needed = "mekik_django.view_interrupt"
        else:
            # A question for the customer may be answered in their place, also by staff who are that customer.
            needed = permission or "mekik_django.change_interrupt"
            verdict = may_answer(
                self._request.user, needed, self.row.conversation.user_id if permission else None
            )
            if verdict is Verdict.OWN_CONVERSATION:
                return _("This is your own conversation, so someone else has to decide.")
            if verdict:
                return ""
        return _("To answer this you need the permission %(name)s.") % {"name": needed}

    @cached_property
    def buttons(self) -> list[Button]:
        data = self._pause.data
        if given := self._pause.buttons:
            return [Button(label, value) for label, value in given]
        if self._pause.rules.form:
            return []
        if self.row.permission:
            return [Button(_("Approve"), {"approved": True}), Button(_("Reject"), {"approved": False})]
        if data.keys() & {"ui", "event", "tool"}:
            return []
        # What a chat's own default buttons send.
        return [Button(_("Approve"), "Approve"), Button(_("Cancel"), "Cancel")]

    @cached_property
    def form(self) -> forms.BaseForm | None:
        """With what was posted, if this request is an attempt to answer with it."""
        if not self._pause.rules.form:
            return None
        try:
            cls = form_class(self._pause)
        except ImproperlyConfigured:
            return None
        posted = self._request.POST
        form = cls(posted) if posted and "_button" not in posted else cls()
        form.auto_id = f"answer_{self.row.pk}_%s"
        return form

    @property
    def missing_form(self) -> str:
        return (self._pause.rules.form or "") if self.form is None else ""

    @property
    def takes_json(self) -> bool:
        """Only the customer's client knows the shape of the answer, so staff can only type it out."""
        return not self.buttons and not self._pause.rules.form

    @property
    def typed_json(self) -> str:
        return self._request.POST.get("_json", "")

    def posted_answer(self) -> Any:
        """Raises `BadRequest`. A button posts only its number, so no other value can be slipped in."""
        posted = self._request.POST
        buttons = {str(number): button for number, button in enumerate(self.buttons)}
        if posted.get("_button") in buttons:
            return buttons[posted.get("_button", "")].value
        if self.form and self.form.is_bound:
            return _as_answer(self.form)
        if self.takes_json:
            try:
                return decode(self.typed_json)
            except ValueError as error:
                raise BadRequest(_("The answer is not JSON: %(cause)s") % {"cause": error}) from error
        raise BadRequest(_("That is not one of the answers on offer."))

    def name_of(self, answer: Any) -> str:
        """The label of the button that gives this answer, or else the answer in brief."""
        answer = to_wire(answer)
        return self._label_of(answer) or Truncator(as_json(answer)[:200]).chars(80)

    @property
    def outcome(self) -> SafeString:
        answer = to_wire(self.row.answer)
        return as_html(self._label_of(answer) or answer)

    @property
    def decider(self) -> str:
        decision, user = self._pause.decision, self.row.answered_by
        if decision and not decision.final:
            return _("the customer")
        if self.row.door == "timeout":
            return _("the deadline")
        if user:
            return user.get_username()
        return _("a deleted user") if self.row.permission or self.row.door == "admin" else _("the server")

    def _label_of(self, answer: Any) -> str:
        # Compared as JSON, because Python takes 1 for True.
        labels = {json.dumps(button.value, sort_keys=True): button.label for button in reversed(self.buttons)}
        return labels.get(json.dumps(answer, sort_keys=True), "")


def _as_answer(form: forms.BaseForm) -> dict[str, Any]:
    """What was posted for the form's fields, in the shape that a chat sends."""
    answer: dict[str, Any] = {}
    for bound in form:
        if isinstance(widget := bound.field.widget, forms.MultiWidget):
            names = [bound.html_name + suffix for suffix in widget.widgets_names]  # type: ignore[attr-defined]
            answer |= {name: form.data.get(name) for name in names}
        else:
            answer[bound.html_name] = bound.data
    return answer
