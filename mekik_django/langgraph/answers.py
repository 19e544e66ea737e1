"""Answers on their way back to LangGraph's interrupts.

An answer that makes a node fail would stay in its checkpoint and fail every retry, so each is checked first.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from jsonschema import Draft202012Validator
from jsonschema.exceptions import best_match
from referencing import Registry

from mekik_django.approvals.approval import declined_text, edited
from mekik_django.engine.rules.answers import yes_or_no
from mekik_django.engine.rules.questions import Pause, Vote
from mekik_django.integration import forms
from mekik_django.integration.decisions import read_decision
from mekik_django.protocol.errors import InvalidAnswer

#: In an edit that came through a form, this key holds the rules that it was approved under.
APPROVED_UNDER = "mekik_approved_under"


def resume_values(answers: Mapping[str, Any]) -> dict[str, Any]:
    """The answers by LangGraph's ids, with each batch put together again."""
    values, batches = {}, dict[str, dict[int, Any]]()
    for pause_id, answer in answers.items():
        interrupt_id, _, index = pause_id.partition(".")
        if index:
            batches.setdefault(interrupt_id, {})[int(index)] = answer
        else:
            values[interrupt_id] = answer
    return values | {id: {"decisions": [each[n] for n in sorted(each)]} for id, each in batches.items()}


def check_decision(pause: Pause, answer: Any) -> Vote:
    """Translate an answer into one of the middleware's decisions."""
    rules, given = pause.rules, answer if isinstance(answer, Mapping) else {}
    allowed, reason = rules.decisions or (), given.get("reason")
    decision = _decision(answer, pause.data["payload"]["tool"])
    # An edit that went around the form would escape its limits.
    offered = [kind for kind in allowed if not (rules.form and kind == "edit")]
    if decision is None or decision["type"] not in offered:
        raise InvalidAnswer(pause.id, {"__all__": [f"This needs a decision: {' or '.join(offered)}."]})
    approved = decision["type"] in ("approve", "edit")
    vote = Vote(answer, decision, approved=approved, reason=reason.strip() if isinstance(reason, str) else "")
    if decision["type"] == "approve" and (rules.form or given.get("data")):
        vote = _through_the_form(pause, answer)
    elif decision["type"] == "edit":
        vote = replace(vote, data=forms.store(decision["edited_action"]["args"]))
    elif decision == {"type": "reject"}:
        message = declined_text(rules.declined or "", vote.reason, by_staff=bool(rules.permission))
        vote = replace(vote, value={**decision, "message": message} if message else decision)
    if rules.schema:
        check_schema(pause, {key: value for key, value in vote.value.items() if key != APPROVED_UNDER})
    return vote


def check_schema(pause: Pause, answer: Any) -> Vote:
    validator = Draft202012Validator(pause.rules.schema or {}, registry=Registry())
    if error := best_match(validator.iter_errors(answer)):
        raise InvalidAnswer(pause.id, {".".join(map(str, error.absolute_path)) or "__all__": [error.message]})
    return Vote(answer, answer, approved=yes_or_no(answer))


def _through_the_form(pause: Pause, answer: Any) -> Vote:
    call = pause.data["payload"]
    vote = read_decision(pause, True if answer == {"type": "approve"} else answer)
    if vote.data and forms.is_broken(vote.data):
        raise InvalidAnswer(
            pause.id, {"__all__": [f"The form {pause.rules.form} is unusable, so reject this."]}
        )
    args = edited(call["args"], forms.with_primary_keys(vote.data))
    if args == call["args"]:
        return replace(vote, answer=answer, value={"type": "approve"})
    edit = {"type": "edit", "edited_action": {"name": call["tool"], "args": args}}
    under = {name: getattr(pause.rules, name) for name in ("permission", "obj", "quorum")}
    return replace(vote, answer=answer, value={**edit, APPROVED_UNDER: under})


def _decision(answer: Any, tool: str) -> dict[str, Any] | None:
    if not isinstance(answer, Mapping):
        approved = yes_or_no(answer)
        return None if approved is None else {"type": "approve" if approved else "reject"}
    if "approved" in answer:
        if "type" in answer or not isinstance(answer["approved"], bool):
            return None
        kind = "approve" if answer["approved"] else "reject"
    else:
        kind = answer.get("type", "respond")
    message, edited = answer.get("message"), answer.get("edited_action")
    if kind == "approve" or (kind == "reject" and message is None):
        return {"type": kind}
    if kind in ("reject", "respond") and isinstance(message, str):
        return {"type": kind, "message": message}
    # Another tool may need another approver, so an edit changes only the arguments.
    if kind == "edit" and isinstance(edited, Mapping) and edited.get("name") == tool:
        args = edited.get("args")
        return (
            {"type": kind, "edited_action": {"name": tool, "args": args}} if isinstance(args, dict) else None
        )
    return None
