"""What is asked before a tool call runs, and what an approver's edit does to the call."""

import inspect
from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import timedelta
from decimal import Decimal
from functools import partial
from typing import Any

from django.core.exceptions import ImproperlyConfigured
from django.db import models

from mekik_django.engine.rules.answers import is_approved
from mekik_django.engine.rules.questions import PauseRules
from mekik_django.integration.forms import reference_to
from mekik_django.mekik.asking import buttons, pause_rules
from mekik_django.mekik.context import off_loop
from mekik_django.mekik.decisions import APPROVE_OR_REJECT, decision_rules
from mekik_django.protocol.wire import to_wire

DECLINED = "The call was not approved and did not run. Do not try it again unless you are asked to."
NEEDS_ANOTHER_APPROVER = "The call did not run: it was edited to arguments that need another approver."

Arguments = Mapping[str, Any]


@dataclass(frozen=True, kw_only=True)
class Approval:
    """The question that is asked before a call runs. Its options are those of `mekik.decide`."""

    #: By default, "Run <tool>?".
    title: str = ""
    ui: Mapping[str, Any] | None = None
    #: Only staff with this permission may answer. A function gets the call's arguments as a dict.
    permission: str | Callable[[dict[str, Any]], str | None] | None = None
    obj: Any = None
    quorum: int = 1
    #: A Django form with a field for each argument that the approver may edit.
    form: type | None = None
    #: What the form starts from, where that is not the call's own argument.
    initial: Mapping[str, Any] | None = None
    #: After this long, the call is declined.
    timeout: timedelta | None = None
    #: The buttons, as for `mekik.approve`. One approves if `mekik.is_approved` holds for its value.
    actions: Sequence[str | Mapping[str, Any]] = APPROVE_OR_REJECT
    #: What the model is told if the call is not approved. `{reason}` becomes the approver's reason.
    declined: str = DECLINED

    def __post_init__(self) -> None:
        if not any(is_approved(value) for _, value in _buttons(self)):
            raise ValueError("no action approves: give one the value {'approved': True}")
        if not callable(self.permission):
            rules = pause_rules(self.permission, self.timeout, default=None)
            replace(rules, quorum=None if self.quorum == 1 else self.quorum).validated()


#: A function takes any of the call's arguments by name, and `user`. It returns an `Approval`, or a bool.
Rule = Approval | Callable[..., Any]


def depends_on_arguments(rule: Rule | bool) -> bool:
    return callable(rule.permission) if isinstance(rule, Approval) else callable(rule)


def is_plain(approval: Approval) -> bool:
    """Whether the approval has no object, quorum or form.

    Only such an approval can be enforced by a process of release 0.1.0, which may still be serving during a
    deploy.
    """
    return approval.obj is None and approval.quorum == 1 and approval.form is None


async def approval_for(
    rule: Rule | bool,
    tool: str,
    arguments: Arguments,
    from_the_turn: Callable[[Collection[str]], Awaitable[Arguments]],
) -> Approval | None:
    """What the rule asks for this call, or `None` if it may just run. The rule's functions may query."""
    found: Any = rule
    if callable(rule):
        wanted = inspect.signature(rule).parameters
        takes_all = any(parameter.kind is parameter.VAR_KEYWORD for parameter in wanted.values())
        given = {name: value for name, value in arguments.items() if takes_all or name in wanted}
        found = await off_loop(partial(rule, **{**given, **await from_the_turn(wanted)}))
        found = await found if inspect.isawaitable(found) else found
    if isinstance(found, bool):
        return Approval() if found else None
    if not isinstance(found, Approval):
        raise TypeError(f"{tool}'s approve must return a bool or an Approval, not {found!r}")
    if callable(found.permission):
        return replace(found, permission=await off_loop(found.permission, dict(arguments)))
    return found


async def rules_for(approval: Approval, arguments: Arguments, parameters: Collection[str]) -> PauseRules:
    """The rules of the pause for an approval that `approval_for` returned.

    `parameters` are the names of the tool's parameters, or empty if they are not known.
    """
    assert not callable(approval.permission)
    fields = getattr(approval.form, "base_fields", {})
    if parameters and (unknown := [name for name in fields if name not in parameters]):
        raise ImproperlyConfigured(f"the tool has no argument {unknown[0]!r} for its approval's form to edit")
    initial = {name: arguments[name] for name in fields if arguments.get(name) is not None}
    initial |= approval.initial or {}
    return await decision_rules(
        approval.permission, approval.obj, approval.quorum, approval.form, initial, approval.timeout
    )


def verdict_buttons(approval: Approval) -> list[dict[str, Any]]:
    """The approval's buttons, with each value reduced to a plain yes or no."""
    return buttons({"label": label, "value": {"approved": is_approved(v)}} for label, v in _buttons(approval))


def is_given_by(approval: Approval, answer: Any) -> bool:
    """Whether this answer approves. It is for a plain approval, whose pause takes any answer unchecked.

    An answer with `data` tries to edit the call, so it does not approve the call as it is.
    """
    if not isinstance(answer, str):
        return is_approved(answer) and not (isinstance(answer, Mapping) and answer.get("data"))
    meant = [value for label, value in _buttons(approval) if answer in (label, value)]
    return bool(meant) and all(map(is_approved, meant))


def covers(given: PauseRules, needed: Approval | None) -> bool:
    """Whether those who approved under the `given` rules could also have given this approval."""
    if needed is None or needed.permission is None:
        return True
    obj = None if needed.obj is None else reference_to(needed.obj)
    return (needed.permission, obj) == (given.permission, given.obj) and needed.quorum <= (given.quorum or 1)


def edited(arguments: Arguments, values: Mapping[str, Any]) -> dict[str, Any]:
    """The call's arguments with a form's cleaned values, as JSON that a model could have written."""
    given = {name: value for name, value in values.items() if name in arguments or value not in (None, "")}
    return {**arguments, **{name: _as_argument(value, arguments.get(name)) for name, value in given.items()}}


def declined_text(template: str, reason: str, *, by_staff: bool) -> str:
    """What the model is told of a call that was not approved.

    The model may repeat it to the customer, so a reason from staff is included only where the template asks
    for it with `{reason}`.
    """
    if "{reason}" in template:
        return template.replace("{reason}", reason or "none was given")
    return template if by_staff or not reason else f"{template} The user says: {reason}".strip()


def _as_argument(value: Any, original: Any) -> Any:
    if isinstance(value, models.QuerySet):
        return [to_wire(row.pk) for row in value]
    if isinstance(value, Decimal) and not isinstance(original, str):
        number = int(value) if value == value.to_integral_value() else float(value)
        # A string keeps the digits that a float would lose.
        return number if Decimal(str(number)) == value else str(value)
    return to_wire(value.pk if isinstance(value, models.Model) else value)


def _buttons(approval: Approval) -> list[tuple[Any, Any]]:
    given = [each if isinstance(each, Mapping) else {"label": each} for each in approval.actions]
    return [(each["label"], each.get("value", each["label"])) for each in given]
