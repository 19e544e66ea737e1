"""A caller's answers to pauses. They come from the conversation's side, so none can decide for staff."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

from mekik_django.doors.results import pending_entry
from mekik_django.doors.rpc import Json
from mekik_django.engine.app import App, Snapshot
from mekik_django.engine.rules import pauses
from mekik_django.engine.rules.records import Decision, Pause
from mekik_django.protocol.errors import Forbidden, IncompleteResume


def unanswered(open_pauses: Sequence[Pause]) -> list[Json]:
    return [pending_entry(pause.id, pause.shown) for pause in open_pauses if pause.decision is None]


def value_of(action: Json) -> Any:
    return action.get("value", action["label"])


def by_label(actions: Sequence[Json], text: str) -> Json | None:
    """The action of that label. Letter case and surrounding space count only to tell two labels apart."""
    exact = [action for action in actions if action["label"] == text]
    alike = [action for action in actions if action["label"].strip().casefold() == text.strip().casefold()]
    return exact[0] if exact else alike[0] if len(alike) == 1 else None


async def vet(engine: App, found: Snapshot, answers: Mapping[str, Any], *, door: str) -> dict[str, Decision]:
    """The decisions to commit, at least one. Raises a `Refusal`."""
    pauses.require_paused(found.conversation)
    if any(pause.id in answers and "tool" in pause.shown for pause in found.pauses):
        raise Forbidden("only the conversation's own UI can answer a client tool call")
    check = partial(
        pauses.vet, engine.env, found.conversation, found.pauses, answers, door=door, from_owner=True
    )
    decisions = (
        await engine.env.run_sync(check)
        if any(pause.rules.as_stored() for pause in found.pauses)
        else check()
    )
    if not decisions:
        raise IncompleteResume(entry["id"] for entry in unanswered(found.pauses))
    return decisions
