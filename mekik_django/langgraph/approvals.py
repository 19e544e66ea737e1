"""LangGraph's interrupts as the engine's pauses, under the approvals that were attached to the graph."""

import itertools
from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any

from django.core.exceptions import ImproperlyConfigured
from langgraph.types import Interrupt

from mekik_django.approvals.approval import (
    DECLINED,
    NEEDS_ANOTHER_APPROVER,
    Approval,
    Rule,
    approval_for,
    covers,
    depends_on_arguments,
    is_plain,
    rules_for,
    verdict_buttons,
)
from mekik_django.engine.rules.questions import SEAL, PauseRules
from mekik_django.engine.scope import current_turn
from mekik_django.langgraph.answers import APPROVED_UNDER
from mekik_django.langgraph.outline import Graph, tools_of
from mekik_django.mekik.asking import question
from mekik_django.mekik.context import describe
from mekik_django.protocol.wire import to_wire

#: Each `with_approvals` has its own key in the config, so that a graph's rules hide none of a subgraph's.
_RULES = "__mekik_approvals_"
_numbers = itertools.count()
_DECISIONS = ("approve", "edit", "reject", "respond")
_TOO_LATE = "Nobody decided in time, so the tool was not run."
_MESSAGE_FORM = {
    "component": "genui-form",
    "props": {"fields": [{"name": "message", "label": "Answer", "type": "text", "required": True}]},
}


def attach(graph: Graph, approvals: Mapping[str, Rule]) -> Graph:
    """A copy of `graph` whose `HumanInTheLoopMiddleware` pauses have these rules."""
    tools = tools_of(graph)
    for name, rule in approvals.items():
        if not isinstance(rule, Approval) and not callable(rule):
            raise ImproperlyConfigured(
                f"the rule for {name!r} must be an Approval or a function, not {rule!r}"
            )
        # A misspelt name would leave the decision to the customer.
        if name != "*" and name not in tools:
            raise ImproperlyConfigured(f"the graph has no tool {name!r}, only {sorted(tools)}; '*' means any")
    return graph.with_config(configurable={f"{_RULES}{next(_numbers):012}": dict(approvals)})


def approvals_in(configurable: Mapping[str, Any]) -> dict[str, Rule]:
    """The rules that hold where a task runs. If a tool has two, the one attached later counts."""
    keys = sorted(key for key in configurable if key.startswith(_RULES))
    return {name: approval for key in keys for name, approval in configurable[key].items()}


async def pauses_for(graph: Graph, interrupt: Interrupt, approvals: Mapping[str, Rule]) -> dict[str, Any]:
    """The payload of each pause for an `interrupt()`, by id. A batch of tool calls gives one for each."""
    value, schema = to_wire(interrupt.value), getattr(interrupt, "response_schema", None)
    fields = value if isinstance(value, dict) else {}
    if fields.keys() >= {"action_requests", "review_configs"}:
        requests = zip(fields["action_requests"], fields["review_configs"], strict=True)
        return {
            f"{interrupt.id}.{index}": await _held(
                graph, request, review["allowed_decisions"], None, approvals
            )
            for index, (request, review) in enumerate(requests)
        }
    if fields.get("type") == "tool_approval" and schema:
        allowed = [kind for kind in _DECISIONS if _accepts_type(schema, kind)]
        return {interrupt.id: await _held(graph, fields, allowed, schema, approvals)}
    if schema:
        rules = PauseRules(check="schema", schema=schema).as_stored()
        shown = value if isinstance(value, dict) else {"title": value}
        return {interrupt.id: {**shown, "$mekik": {"rules": rules, "seal": SEAL}}}
    # A model may have written the payload, so it cannot set its own rules.
    fields.pop("$mekik", None)
    return {interrupt.id: value}


async def vet_edit(graph: Graph, answer: Any) -> Any:
    """The answer for LangGraph. An edit becomes a rejection if the new arguments need another approver."""
    if not (isinstance(answer, Mapping) and answer.get("type") == "edit" and APPROVED_UNDER in answer):
        return answer
    call = answer["edited_action"]
    rule = _rule_for(call["name"], _own_approvals(graph))
    try:
        needed = await approval_for(rule, call["name"], call["args"], _from_the_turn)
    except Exception as error:
        return {"type": "reject", "message": f"The call did not run: {describe(error)}"}
    if covers(PauseRules.from_stored(answer[APPROVED_UNDER]), needed):
        return {"type": "edit", "edited_action": call}
    return {"type": "reject", "message": NEEDS_ANOTHER_APPROVER}


async def _held(
    graph: Graph, request: Mapping[str, Any], allowed: list[str], schema: Any, approvals: Mapping[str, Rule]
) -> dict[str, Any]:
    """The question about a call that the middleware holds."""
    name, args = request["name"], request["args"]
    rule = _rule_for(name, approvals)
    approval = await approval_for(rule, name, to_wire(args), _from_the_turn)
    if approval is None:
        raise ImproperlyConfigured(f"the middleware holds this call of {name!r}, so its rule cannot be False")
    if approval.form:
        _require_editable(graph, name, rule, allowed)
    elif depends_on_arguments(rule):
        # The rule picked the approver by the arguments, so an edit could exceed what that person may approve.
        allowed = [kind for kind in allowed if kind != "edit"]
    refusal = next((kind for kind in ("reject", "respond") if kind in allowed), None)
    if approval.timeout is not None and refusal is None:
        raise ImproperlyConfigured(f"a timeout on {name!r} needs 'reject' among its allowed_decisions")
    tool = tools_of(graph).get(name) if approval.form else None
    rules = replace(
        await rules_for(approval, args, tool.args if tool else ()),
        default=None if approval.timeout is None else {"type": refusal, "message": _TOO_LATE},
        check="decision" if is_plain(approval) else "review",
        arguments=None if approval.form else list(args),
        decisions=allowed,
        schema=schema,
        declined=None if approval.declined == DECLINED else str(approval.declined),
    )
    buttons = verdict_buttons(approval)
    actions = [each for each in buttons if ("approve" if each["value"]["approved"] else "reject") in allowed]
    ui = _MESSAGE_FORM if not actions and "respond" in allowed else approval.ui
    # The middleware's default description ends with the name and the arguments, which are shown anyway.
    description = (request.get("description") or "").partition(f"\n\nTool: {name}\nArgs: ")[0]
    payload = {"title": approval.title or description or f"Run {name}?", "tool": name, "args": args}
    return question(payload, rules, ui=ui, actions=actions or None)


def _require_editable(graph: Graph, name: str, rule: Rule, allowed: Collection[str]) -> None:
    if "approve" not in allowed or "edit" not in allowed:
        raise ImproperlyConfigured(
            f"a form on {name!r} needs 'approve' and 'edit' among its allowed_decisions"
        )
    if depends_on_arguments(rule) and rule is not _rule_for(name, _own_approvals(graph)):
        raise ImproperlyConfigured(
            f"an edit of {name!r} must be put to its rule again, so give the rule to the graph that is served"
        )


def _rule_for(tool: str, approvals: Mapping[str, Rule]) -> Rule:
    return approvals.get(tool) or approvals.get("*") or Approval()


def _own_approvals(graph: Graph) -> dict[str, Rule]:
    return approvals_in((graph.config or {}).get("configurable", {}))


async def _from_the_turn(wanted: Collection[str]) -> dict[str, Any]:
    scope = current_turn.get()
    return {"user": await scope.user()} if scope and "user" in wanted else {}


def _accepts_type(schema: Mapping[str, Any], kind: str) -> bool:
    if mapping := schema.get("discriminator", {}).get("mapping"):
        return kind in mapping
    return bool(schema.get("properties", {}).get("type", {}).get("const") == kind)
