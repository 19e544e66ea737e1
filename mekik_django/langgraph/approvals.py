"""LangGraph's interrupts as the engine's pauses, and the answers on their way back.

An answer that a node chokes on stays in its checkpoint, so each is checked before it is stored.
"""

import itertools
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from datetime import timedelta
from typing import Any, TypeVar

from django.core.exceptions import ImproperlyConfigured
from jsonschema import Draft202012Validator
from jsonschema.exceptions import best_match
from langgraph.pregel import Pregel
from langgraph.types import Interrupt
from referencing import Registry

from mekik_django.engine.rules.records import Pause, PauseRules
from mekik_django.mekik.pauses import UNSET, action, is_approved, pause_rules
from mekik_django.protocol.errors import InvalidAnswer
from mekik_django.protocol.wire import to_wire

G = TypeVar("G", bound=Pregel[Any, Any, Any, Any])

#: Each `with_approvals` has its own key in the config, so that a graph's rules hide none of a subgraph's.
_RULES = "__mekik_approvals_"
_numbers = itertools.count()
_DECISIONS = ("approve", "edit", "reject", "respond")
_TOO_LATE = "Nobody decided in time, so the tool was not run."
_MESSAGE_FORM = {
    "component": "genui-form",
    "props": {"fields": [{"name": "message", "label": "Answer", "type": "text", "required": True}]},
}


@dataclass(frozen=True, kw_only=True)
class ApprovalRule:
    """Who decides on a tool call that the middleware holds, and by when. After `timeout` it is rejected.

    `permission` is `"app_label.codename"`, or a function from the call's arguments to that or to `None`.
    """

    permission: str | Callable[[dict[str, Any]], str | None] | None = None
    timeout: timedelta | None = None

    def __post_init__(self) -> None:
        _rules(None if callable(self.permission) else self.permission, self.timeout, None)


def _rules(permission: str | None, timeout: timedelta | None, default: Any) -> PauseRules:
    return pause_rules(permission, timeout, UNSET if timeout is None else default)


def with_approvals(graph: G, approvals: Mapping[str, ApprovalRule]) -> G:
    """A copy of `graph` whose `HumanInTheLoopMiddleware` pauses have these rules, by tool name or `"*"`."""
    graphs = [graph, *(subgraph for _, subgraph in graph.get_subgraphs(recurse=True))]
    nodes = [node.bound for each in graphs for node in getattr(each, "nodes", {}).values()]
    tools = {name for node in nodes for name in getattr(node, "tools_by_name", ())}
    for name, approval in approvals.items():
        if not isinstance(approval, ApprovalRule):
            raise ImproperlyConfigured(f"the rule for {name!r} must be an ApprovalRule, not {approval!r}")
        # A misspelt name would leave the decision to the customer.
        if name != "*" and name not in tools:
            raise ImproperlyConfigured(f"the graph has no tool {name!r}, only {sorted(tools)}; '*' means any")
    return graph.with_config(configurable={f"{_RULES}{next(_numbers):012}": dict(approvals)})


def approvals_in(configurable: Mapping[str, Any]) -> dict[str, ApprovalRule]:
    """The rules that hold where a task runs. Of two for one name, the one that was given later counts."""
    keys = sorted(key for key in configurable if key.startswith(_RULES))
    return {name: approval for key in keys for name, approval in configurable[key].items()}


def pauses_for(interrupt: Interrupt, approvals: Mapping[str, ApprovalRule]) -> Iterator[tuple[str, Any]]:
    """The id and payload of each pause for an `interrupt()`. A batch of tool calls gives one for each."""
    value, schema = to_wire(interrupt.value), getattr(interrupt, "response_schema", None)
    fields = value if isinstance(value, dict) else {}
    if fields.keys() >= {"action_requests", "review_configs"}:
        requests = zip(fields["action_requests"], fields["review_configs"], strict=True)
        for index, (request, review) in enumerate(requests):
            yield f"{interrupt.id}.{index}", _approval(request, review["allowed_decisions"], None, approvals)
    elif fields.get("type") == "tool_approval" and schema:
        allowed = [kind for kind in _DECISIONS if _accepts_type(schema, kind)]
        yield interrupt.id, _approval(fields, allowed, schema, approvals)
    elif schema:
        rules = PauseRules(check="schema", schema=schema).as_stored()
        shown = value if isinstance(value, dict) else {"title": value}
        yield interrupt.id, {**shown, "$mekik": {"rules": rules}}
    else:
        # A model may have written the payload, so it cannot set its own rules.
        fields.pop("$mekik", None)
        yield interrupt.id, value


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


def check_decision(pause: Pause, answer: Any) -> dict[str, Any]:
    """Translate an answer into one of the middleware's decisions."""
    allowed, tool = pause.rules.decisions or (), pause.data["payload"]["tool"]
    decision = _decision(answer, tool)
    if decision is None or decision["type"] not in allowed:
        raise InvalidAnswer(pause.id, {"__all__": [f"This needs a decision: {' or '.join(allowed)}."]})
    if pause.rules.schema:
        check_schema(pause, decision)
    return decision


def check_schema(pause: Pause, answer: Any) -> Any:
    validator = Draft202012Validator(pause.rules.schema or {}, registry=Registry())
    if error := best_match(validator.iter_errors(answer)):
        raise InvalidAnswer(pause.id, {".".join(map(str, error.absolute_path)) or "__all__": [error.message]})
    return answer


def _decision(answer: Any, tool: str) -> dict[str, Any] | None:
    if not isinstance(answer, Mapping):
        if is_approved(answer):
            return {"type": "approve"}
        return {"type": "reject"} if answer is False or answer in ("Reject", "Cancel") else None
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


def _approval(
    request: Mapping[str, Any], allowed: list[str], schema: Any, approvals: Mapping[str, ApprovalRule]
) -> dict[str, Any]:
    name, args = request["name"], request["args"]
    approval = approvals.get(name) or approvals.get("*") or ApprovalRule()
    permission = approval.permission
    if callable(permission):
        permission = permission(to_wire(args))
        # The arguments chose the approver, who could otherwise raise the amount beyond their own limit.
        allowed = [kind for kind in allowed if kind != "edit"]
    refusal = next((kind for kind in ("reject", "respond") if kind in allowed), None)
    if approval.timeout is not None and refusal is None:
        raise ImproperlyConfigured(f"a timeout on {name!r} needs 'reject' among its allowed_decisions")
    rules = _rules(permission, approval.timeout, {"type": refusal, "message": _TOO_LATE})
    rules = replace(rules, check="decision", decisions=allowed, schema=schema)
    buttons = {
        "approve": action("Approve", {"approved": True}),
        "reject": action("Reject", {"approved": False}),
    }
    options: dict[str, Any] = {"rules": rules.as_stored()}
    if actions := [button for kind, button in buttons.items() if kind in allowed]:
        options["actions"] = actions
    elif "respond" in allowed:
        options["ui"] = _MESSAGE_FORM
    # The middleware's default description ends with the name and the arguments, which are shown anyway.
    title = (request.get("description") or "").partition(f"\n\nTool: {name}\nArgs: ")[0]
    return {"title": title or f"Run {name}?", "tool": name, "args": args, "$mekik": options}


def _accepts_type(schema: Mapping[str, Any], kind: str) -> bool:
    if mapping := schema.get("discriminator", {}).get("mapping"):
        return kind in mapping
    return bool(schema.get("properties", {}).get("type", {}).get("const") == kind)
