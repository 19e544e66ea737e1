"""An interrupt as one member of staff sees it: what it asks, how to answer it, and who decided."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from typing import Any

from django import forms
from django.http import HttpRequest, QueryDict
from django.utils.safestring import SafeString
from django.utils.text import Truncator
from django.utils.translation import gettext as _

from mekik_django.access.permissions import Access, doubt_about, may_answer, object_of
from mekik_django.admin.base import may
from mekik_django.admin.outcomes import Outcome
from mekik_django.admin.values import as_html, as_json, as_pairs, as_time, typed_in
from mekik_django.admin.votes import VoteLine, voter
from mekik_django.engine.rules import questions
from mekik_django.engine.rules.answers import APPROVE, REJECT, button_in, is_approved, with_fields
from mekik_django.integration.answers import takes_verdict
from mekik_django.integration.form_fields import posted
from mekik_django.integration.forms import build, with_changes, with_primary_keys
from mekik_django.models import Interrupt, Vote
from mekik_django.protocol.errors import BadRequest
from mekik_django.protocol.wire import decode, to_wire

#: The first of these keys that a payload has is its question, as in the chat widget.
TITLE_KEYS = ("title", "message", "question", "text")

logger = logging.getLogger("mekik_django")


@dataclass(frozen=True)
class Button:
    label: str
    value: Any

    @property
    def approves(self) -> bool:
        return is_approved(self.value)


class Question:
    def __init__(
        self, request: HttpRequest, row: Interrupt, *, answering: bool = False, outcome: Outcome | None = None
    ) -> None:
        self.row = row
        self.outcome = outcome
        self._request = request
        #: What this request posted, if it is an attempt to answer this very question.
        self._posted = request.POST if answering else QueryDict()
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
        if self.row.is_wait:
            event = self._pause.rules.event
            return (
                _("Waiting for the event “%(name)s”") % {"name": event} if event else _("Waiting for a time")
            )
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
    def object_name(self) -> str:
        """The object on which the permission is needed."""
        if not self._pause.rules.obj:
            return ""
        name = f"{self.row.object_model} {self.row.object_pk}"
        return _("%(name)s, which has been deleted") % {"name": name} if self._object_is_gone else name

    @property
    def _object_is_gone(self) -> bool:
        return self.is_open and object_of(self._pause.rules) is None

    @cached_property
    def warning(self) -> str:
        return doubt_about(self.row.permission) if self.row.permission and self.is_open else ""

    @cached_property
    def obstacle(self) -> str:
        """Why this user cannot answer, if they cannot. The engine checks a staff pause again."""
        lacks = _("To answer this you need the permission %(name)s.")
        if not may(self._request, "view", "interrupt"):
            return lacks % {"name": "mekik_django.view_interrupt"}
        if self.row.is_wait:
            return _("Nobody can answer this. It asks nothing.")
        if not self.row.permission:
            # A question for the customer may be answered in their place, also by staff who are that customer.
            needed = "mekik_django.change_interrupt"
            return "" if self._request.user.has_perm(needed) else lacks % {"name": needed}
        conversation = self.row.conversation
        access = may_answer(self._request.user, self._pause.rules, conversation and conversation.user_id)
        if access is Access.OWN_CONVERSATION:
            return _("This is your own conversation, so someone else has to decide.")
        if not access and self.object_name:
            lacks = _("To answer this you need the permission %(name)s on %(object)s.")
        return "" if access else lacks % {"name": self.row.permission, "object": self.object_name}

    @property
    def quorum(self) -> int:
        return self._pause.rules.quorum or 1

    @cached_property
    def approvals(self) -> list[Vote]:
        """The approving votes that count towards the quorum."""
        return [vote for vote in self.row.votes.all() if vote.approved and not vote.void and vote.user]

    @property
    def has_approved(self) -> bool:
        return any(vote.user_id == self._request.user.pk for vote in self.approvals)

    @cached_property
    def buttons(self) -> list[Button]:
        data = self._pause.data
        if given := self._pause.buttons:
            # This package gives a decision its two buttons, so their labels can be translated. A node's
            # cannot.
            own = {"Approve": _("Approve"), "Reject": _("Reject")} if takes_verdict(self._pause) else {}
            return [Button(own.get(label, label), value) for label, value in given]
        if self._pause.rules.form:
            return []
        if self.row.permission:
            return [Button(_("Approve"), APPROVE), Button(_("Reject"), REJECT)]
        if data.keys() & {"ui", "event", "tool"}:
            return []
        # What a chat's own default buttons send.
        return [Button(_("Approve"), "Approve"), Button(_("Cancel"), "Cancel")]

    @property
    def form(self) -> forms.BaseForm | None:
        """The pause's form, or `None` if it has none or the form cannot be imported or rendered."""
        return self._drawn_form[0]

    @property
    def fields_html(self) -> str:
        return self._drawn_form[1]

    @cached_property
    def _drawn_form(self) -> tuple[forms.BaseForm | None, str]:
        """The form and its HTML. It is rendered here, since an error in the template would fail the inbox."""
        if not self._pause.rules.form:
            return None, ""
        try:
            form = self._filled_in_form()
            form.auto_id = f"answer_{self.row.pk}_%s"
            return form, form.as_div()
        except Exception:
            logger.exception("The form of a pause of %s cannot be shown", self.row.conversation_id)
            return None, ""

    def _filled_in_form(self) -> forms.BaseForm:
        if self._posted or not (self.approvals and takes_verdict(self._pause)):
            return build(self._pause, self._posted or None)
        # The form starts with the last approver's values, so that agreeing with them takes one click.
        agreed = self.approvals[-1].answer
        return with_changes(self._pause, (isinstance(agreed, Mapping) and agreed.get("data")) or {})

    @property
    def broken_form(self) -> str:
        return (self._pause.rules.form or "") if self.form is None else ""

    @property
    def can_be_answered(self) -> bool:
        """A decision can still be rejected when its form is broken. No other pause can be answered then."""
        return not self.broken_form or takes_verdict(self._pause)

    @property
    def has_submit(self) -> bool:
        """Whether the form needs its own Submit button.

        It needs none if an approving button's value is a dict, since the form's fields are then added to
        that.
        """
        return not any(button.approves and isinstance(button.value, Mapping) for button in self.buttons)

    @property
    def takes_json(self) -> bool:
        """Whether staff must type the answer as JSON, since only the customer's client knows its shape."""
        return not (self.buttons or self._pause.rules.form or self.takes_text)

    @property
    def takes_text(self) -> bool:
        return self._pause.rules.check == questions.ASK

    @property
    def typed_json(self) -> str:
        return self._posted.get("_json", "")

    @property
    def typed_reason(self) -> str:
        return typed_in(self._posted, "_reason")

    def posted_answer(self) -> Any:
        """The answer that this request posted. Raises `BadRequest` if it is not one that was offered.

        A button posts only its number, so a forged request cannot give a value that no button has.
        """
        numbered = {str(number): button for number, button in enumerate(self.buttons)}
        if button := numbered.get(self._posted.get("_button", "")):
            if not self.can_be_answered or (self.broken_form and button.approves):
                raise BadRequest(_("That answer needs the form, which cannot be shown."))
            is_verdict = takes_verdict(self._pause)
            value = (
                {**button.value, "reason": self.typed_reason}
                if is_verdict and self.typed_reason
                else button.value
            )
            return with_fields(value, posted(self.form), as_decision=is_verdict) if self.form else value
        if self.form and self.form.is_bound and not takes_verdict(self._pause):
            return posted(self.form)
        if self.takes_text and (text := typed_in(self._posted, "_text")):
            return text
        if self.takes_json:
            try:
                return decode(self.typed_json)
            except ValueError as error:
                raise BadRequest(_("The answer is not JSON: %(cause)s") % {"cause": error}) from error
        raise BadRequest(_("That is not one of the answers on offer."))

    def label_of(self, answer: Any) -> str:
        return self._pressed(answer)[0]

    def name_of(self, answer: Any) -> str:
        """The label of the button that gives this answer, or else the answer in brief."""
        answer = to_wire(answer)
        return self.label_of(answer) or Truncator(as_json(answer)[:200]).chars(80)

    @cached_property
    def votes(self) -> list[VoteLine]:
        """A line for each vote, oldest first. If the pause is decided, the last line is what decided it."""
        row, decision, votes = self.row, self._pause.decision, list(self.row.votes.all())
        lines = [self._line(vote.record, vote.user, vote.created_at) for vote in votes]
        # A decision has no row in the votes' table if a deadline made it, or if release 0.1.0 stored it.
        if decision and not (
            votes and (votes[-1].door, votes[-1].answer) == (decision.door, decision.answer)
        ):
            lines.append(self._line(decision, row.answered_by, row.answered_at))
        return lines

    def _line(self, vote: questions.Vote, user: Any, when: datetime | None) -> VoteLine:
        who = voter(user, vote.door, is_customer=not vote.final, for_staff=bool(self.row.permission))
        if vote.door == questions.WITHDRAWN:
            return VoteLine(who, when, vote.door, "", None)
        answer = to_wire(vote.answer)
        if takes_verdict(self._pause) and vote.approved is not None:
            label = self.label_of({"approved": vote.approved}) or self.name_of(answer)
            rest = to_wire(with_primary_keys(vote.data)) or (
                isinstance(answer, dict) and answer.get("message")
            )
        else:
            label, fields = self._pressed(answer)
            rest = {key: item for key, item in fields.items() if (key, item) != ("reason", vote.reason)}
            rest = rest if vote.data is None else to_wire(with_primary_keys(vote.data))
        says_nothing = label or (self.row.is_wait and answer is None)
        details = as_html(rest) if rest else None if says_nothing else as_html(answer)
        return VoteLine(
            who,
            when,
            vote.door,
            label,
            as_pairs(vote.labels) if vote.labels else details,
            vote.reason,
            vote.void,
        )

    def _pressed(self, answer: Any) -> tuple[str, dict[str, Any]]:
        """The label of the button that the answer came from, and the fields that came with it."""
        if pressed := button_in(answer, [button.value for button in self.buttons]):
            return next(button.label for button in self.buttons if button.value is pressed[0]), pressed[1]
        return "", {}
