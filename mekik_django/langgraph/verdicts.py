"""Which of the tool calls that `HumanInTheLoopMiddleware` held may run.

The middleware reads a decision only if it still holds the tool when the run resumes. After a deploy that
stops holding it, a rejected call would run, and an edited one would run unedited. So the ledger keeps each
verdict, and the callback before every tool looks it up. A batch of held calls has no ids, so a call is known
by its tool and its arguments.
"""

from collections.abc import Mapping
from typing import Any

from mekik_django.engine.rules.records import digest
from mekik_django.ilmek import GraphChanged
from mekik_django.langgraph.ledger import Ledger
from mekik_django.protocol.canonical import canonical_json
from mekik_django.protocol.wire import to_wire

#: The note that has the tool and the arguments of each open pause that is about a held call.
_HELD = "held"


def note_held_calls(ledger: Ledger, pending: Mapping[str, Any]) -> None:
    held = {
        id: [payload["tool"], payload["args"]]
        for id, payload in pending.items()
        if isinstance(payload, dict) and payload.get("$mekik", {}).get("rules", {}).get("decisions")
    }
    ledger.note(_HELD, held or None)


def verdicts_in(ledger: Ledger, answers: Mapping[str, Any]) -> dict[str, bool]:
    """Whether each call may run, by `_key`. Of two equal calls, one approval is enough."""
    verdicts: dict[str, bool] = {}
    held = ledger.notes.get(_HELD) or {}
    for id in held.keys() & answers.keys():
        (tool, args), decision = held[id], answers[id]
        verdicts.setdefault(_key(tool, args), False)
        if decision["type"] == "approve":
            verdicts[_key(tool, args)] = True
        elif decision["type"] == "edit":
            verdicts[_key(tool, to_wire(decision["edited_action"]["args"]))] = True
    return verdicts


def require_not_refused(ledger: Ledger, tool: str, args: Any) -> None:
    verdicts = {key: may_run for order in ledger.orders for key, may_run in order.get("verdicts", {}).items()}
    if verdicts and verdicts.get(_key(tool, args)) is False:
        raise GraphChanged(
            f"this call of {tool!r} was rejected or edited, but the middleware no longer holds it and so "
            "took no notice of the decision: the call was not run"
        )


def _key(tool: str, args: Any) -> str:
    return digest(tool, canonical_json(args))
