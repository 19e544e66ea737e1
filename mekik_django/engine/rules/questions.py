"""A pause as the engine keeps it: what it asks, the rules for answering it, and the answers so far."""

import json
import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields
from typing import Any, Literal, Self

from mekik_django.engine.rules.answers import APPROVE, REJECT, button_in, same_json
from mekik_django.protocol.frames import STAFF_EVENT, Frame, interrupt_data
from mekik_django.protocol.wire import to_wire

#: Values of `PauseRules.check`: DECIDE for `mekik.decide`, ASK for `mekik.ask`, and WAIT for `mekik.wait_for`
#: and `mekik.sleep`.
DECIDE, ASK, WAIT = "decide", "ask", "wait"
#: The `door` of an answer that a deadline gave, and of one that stands for a withdrawal.
TIMEOUT, WITHDRAWN = "timeout", "withdrawn"
#: The `mekik.*` helpers put this beside the rules in a payload, to show that the rules are theirs. It is
#: bytes, so JSON from a client or a model cannot imitate it.
SEAL = b"mekik"

#: What the node did with an answer. "not_used": it asked something else, and passed the answer over.
#: "changed": it took the answer, but asked a different question on some pass. "dropped": no node saw the
#: answer, because its run was withdrawn.
Use = Literal["", "used", "not_used", "changed", "dropped"]


@dataclass(frozen=True, slots=True, kw_only=True)
class PauseRules:
    """Who may answer a pause, until when, and with what. No client sees them."""

    #: Only staff who have this Django permission may answer.
    permission: str | None = None
    #: The model's label and the primary key of the object on which they must have it.
    obj: Sequence[str] | None = None
    #: How many of them must approve, if more than one must.
    quorum: int | None = None
    #: After this many seconds, the answer is `default`.
    timeout: float | None = None
    default: Any = None
    #: The dotted path of a Django form that the answer must pass.
    form: str | None = None
    #: What the form is filled in with, in the shape of `integration.forms.store`.
    initial: Mapping[str, Any] | None = None
    #: The value that each of a decision's fields had when the pause opened, in the same shape.
    prefill: Mapping[str, Any] | None = None
    #: The arguments of a held tool call that has no form. An approval that tries to set one is refused.
    arguments: Sequence[str] | None = None
    #: The kind of pause, which tells `integration.answers.read_answer` how to read its answer.
    check: str | None = None
    #: The name of the event that a wait is for. A sleep has none.
    event: str | None = None
    #: For a call that LangGraph's middleware holds: the kinds of decision that it allows.
    decisions: Sequence[str] | None = None
    #: For a LangGraph interrupt: a JSON Schema that the answer must fit.
    schema: Mapping[str, Any] | None = None
    #: For a call that LangGraph's middleware holds: what the model is told if it is rejected.
    declined: str | None = None

    @classmethod
    def from_stored(cls, stored: Mapping[str, Any]) -> Self:
        known = {name: value for name, value in stored.items() if name in cls.__dataclass_fields__}
        if "permission" in known:
            # A stored permission that is not a string, even `None`, must still keep the customer out. As text
            # it names a permission that does not exist.
            known["permission"] = str(known["permission"])
        return cls(**known)

    def as_stored(self) -> dict[str, Any]:
        values = {each.name: getattr(self, each.name) for each in fields(self)}
        given = {name: value for name, value in values.items() if value is not None}
        return given if self.timeout is None else {**given, "default": self.default}

    def validated(self) -> Self:
        """Raises `ValueError` for rules that no pause could keep."""
        permission = self.permission
        if permission is not None and not (isinstance(permission, str) and _PERMISSION.fullmatch(permission)):
            raise ValueError(f"permission must look like 'app_label.codename', not {permission!r}")
        if self.quorum is not None and (type(self.quorum) is not int or self.quorum < 1):
            raise ValueError(f"quorum must be a whole number of people, not {self.quorum!r}")
        if permission is None and (self.quorum or self.obj):
            raise ValueError("quorum= and obj= need permission=: without one, the customer decides alone")
        if self.form is None and self.initial is not None:
            raise ValueError("initial= fills a form in, so it needs form=")
        if self.timeout is not None and not 0 <= self.timeout < math.inf:
            raise ValueError(f"a timeout must be a number of seconds, not {self.timeout!r}")
        return self

    def bind(self, answer: Any) -> Any:
        """The answer, marked with the rules that it was checked against.

        A node finds its answer by key alone, and after a deploy it may ask something else under that key.
        Without the mark, a customer's yes could then answer a question that is meant for staff.
        """
        return answer if self.mark is None else {"terms": self.mark, "value": answer}

    @property
    def mark(self) -> bytes | None:
        """What `bind` stores beside an answer, or `None` if any answer will do.

        It is bytes, which JSON cannot hold, so no client can forge it.
        """
        if self.check == DECIDE:
            # A process of release 0.1.0 does not count votes, so it could pass a single approval off as a
            # quorum. It never makes this mark, so a node does not accept the answers that it stores.
            return DECIDE.encode()
        if self.check == WAIT:
            return json.dumps({WAIT: self.event}).encode()
        # The remaining checks need no mark. An `ask` is open to the customer anyway, and the others are
        # LangGraph's, whose question is stored and cannot change.
        marked = (self.permission or self.form) and not self.check
        return json.dumps([self.permission, self.form]).encode() if marked else None


#: The lengths are bounded so that any match fits the `permission` column.
_PERMISSION = re.compile(r"\w{1,100}\.\S{1,154}")


def unbind(answer: Any) -> tuple[bytes | None, Any]:
    """The mark and the answer that `PauseRules.bind` put together."""
    if isinstance(answer, Mapping) and isinstance(answer.get("terms"), bytes):
        return answer["terms"], answer["value"]
    return None, answer


@dataclass(frozen=True, slots=True)
class Vote:
    """One answer to a pause. Unless the pause needs a quorum, the first one decides it."""

    #: The answer as it was given.
    answer: Any
    #: The answer as the node gets it, after the pause's form or check.
    value: Any
    door: str = ""
    user_pk: str | None = None
    #: The customer may replace their own answer until the pause closes. Every other answer is final.
    final: bool = True
    #: `None` for an answer that is neither a yes nor a no.
    approved: bool | None = None
    reason: str = ""
    #: What was approved or filled in, in the shape of `integration.forms.store`.
    data: Mapping[str, Any] | None = None
    #: The same for people to read: each field's label, and its value as the form showed it.
    labels: Sequence[Sequence[str]] = ()
    #: Someone approved other data afterwards, so it no longer counts.
    void: bool = False
    #: The vote was read from the storage, so saving its pause does not write it again.
    stored: bool = field(default=False, compare=False)


@dataclass(frozen=True, slots=True)
class Pause:
    conversation_id: str
    #: The runtime's id, which a later turn may use again.
    source_id: str
    #: Counts the conversation's pauses that have had this `source_id`, to make `id` unique.
    occurrence: int
    turn: int
    #: `payload`, `ui`, `actions`, `event` and `tool`, as the author gave them.
    data: Frame
    rules: PauseRules = field(default_factory=PauseRules)
    deadline: int | None = None
    #: The answer that settled it: the last vote, or a deadline's default.
    decision: Vote | None = None
    closed: bool = False
    votes: tuple[Vote, ...] = ()
    use: Use = ""

    @classmethod
    def from_runtime(cls, conversation_id: str, source_id: str, payload: Any) -> Self:
        """The pause for a runtime's open interrupt.

        `pauses.open_all` fills in its occurrence and its turn.
        """
        return cls(conversation_id, source_id, 0, 0, to_wire(interrupt_data(payload)), _rules_in(payload))

    @property
    def id(self) -> str:
        """The id on the wire. It never repeats, or a stale tab could approve the next refund."""
        return self.source_id if self.occurrence == 1 else f"{self.source_id}~{self.occurrence}"

    @property
    def is_wait(self) -> bool:
        """Whether it waits for an event or a time, and so asks nobody anything."""
        return self.rules.check == WAIT

    def has_expired(self, now: int) -> bool:
        return self.deadline is not None and self.deadline <= now

    @property
    def buttons(self) -> list[tuple[str, Any]]:
        return buttons_in(self.data)

    def pressed(self, answer: Any) -> tuple[Any, dict[str, Any]] | None:
        """The value of the button that this answer came from, and the fields that came with it."""
        values = [value for _, value in self.buttons]
        return button_in(answer, values if values or self.rules.form else [APPROVE, REJECT])

    @property
    def shown(self) -> Frame:
        """What the customer sees. Of a pause for staff, that is the question without its buttons or form."""
        for_staff = self.rules.permission
        return {"payload": self.data.get("payload"), "event": STAFF_EVENT} if for_staff else self.data

    @property
    def approvals(self) -> list[Vote]:
        """The votes that count towards the quorum. That of a user who has since been deleted does not."""
        return [vote for vote in self.votes if vote.approved and not vote.void and vote.user_pk is not None]

    def asked(self, question: "Pause") -> bool:
        """Whether an answer to this pause answers `question`. A deadline is no part of what is asked."""
        data = dict(self.data)
        if question.rules.form and "ui" not in question.data:
            # The engine, not the node, made this `ui` from the form when the pause opened.
            data.pop("ui", None)
        bound = ("permission", "obj", "quorum", "form", "initial", "check", "event")
        same_rules = all(getattr(self.rules, each) == getattr(question.rules, each) for each in bound)
        return same_rules and same_json(data, question.data)


def buttons_in(data: Frame) -> list[tuple[str, Any]]:
    """Each action's label and answer. A graph may write them by hand, so misshapen ones are left out."""
    actions = data.get("actions")
    return [
        (str(action["label"]), action.get("value", action["label"]))
        for action in (actions if isinstance(actions, list) else ())
        if isinstance(action, Mapping) and "label" in action
    ]


def _rules_in(payload: Any) -> PauseRules:
    """The rules that a `mekik.*` helper put into the payload.

    Rules without the `SEAL` do not count, since a payload given to `ctx.interrupt` may hold anyone's data.
    """
    envelope = payload.get("$mekik") if isinstance(payload, Mapping) else None
    if not isinstance(envelope, Mapping):
        return PauseRules()
    rules = envelope.get("rules", {})
    if envelope.get("seal") == SEAL:
        return PauseRules.from_stored(rules).validated()
    if not isinstance(rules, Mapping) or "permission" in rules:
        # The graph's author may have meant this question for staff. Ignoring the rules would let the customer
        # answer it, so the turn fails instead.
        raise ValueError("a payload cannot bring its own rules: pass permission= to mekik.decide or approve")
    return PauseRules()
