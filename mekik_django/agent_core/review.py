"""Asking for the approval of one tool call, with the question that its rule left in the journal."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any

from mekik_django.approvals.approval import (
    Approval,
    declined_text,
    is_given_by,
    is_plain,
    rules_for,
    verdict_buttons,
)
from mekik_django.approvals.policy import redacted
from mekik_django.engine.rules.answers import REJECT
from mekik_django.engine.rules.questions import PauseRules
from mekik_django.mekik.asking import answer_to, pause_rules, question
from mekik_django.mekik.context import Context
from mekik_django.mekik.decisions import Decision, decide_under

#: Release 0.1.0 journals these fields of an `Approval`, and cannot read an entry that has any other.
_PLAIN_FIELDS = ("title", "ui", "permission", "timeout", "actions", "declined")


async def journaled(
    approval: Approval, arguments: Mapping[str, Any], parameters: Collection[str], always_decides: bool
) -> dict[str, Any]:
    """The approval as an entry for the journal, from which `Review` asks it.

    An entry with `rules` is asked as a decision. Unless `always_decides`, a plain approval gets none. It is
    then asked as release 0.1.0 asked it, with a pause that takes any answer.
    """
    entry = {name: getattr(approval, name) for name in _PLAIN_FIELDS}
    if always_decides or not is_plain(approval):
        entry["rules"] = (await rules_for(approval, arguments, parameters)).as_stored()
    return entry


class Review:
    def __init__(
        self, ctx: Context, tool: str, params: Any, redact: Collection[str], entry: Mapping[str, Any]
    ) -> None:
        self._ctx = ctx
        self._approval = approval = Approval(**{name: entry[name] for name in _PLAIN_FIELDS})
        self._payload = {"title": approval.title or f"Run {tool}?", "tool": tool, "params": params}
        self._ui = approval.ui
        if approval.ui is not None and "props" in approval.ui:
            self._ui = {**approval.ui, "props": redacted(approval.ui["props"], redact)}
        self._is_plain = "rules" not in entry
        if self._is_plain:
            rules = pause_rules(entry["permission"], approval.timeout, REJECT)
            self.rules = replace(rules, arguments=list(params) if isinstance(params, Mapping) else [])
        else:
            self.rules = PauseRules.from_stored(entry["rules"])

    async def decide(self, key: str, *, asker: str | None) -> Decision:
        """Pause until the call is decided. `asker` tells apart the calls that share a `key`."""
        ctx, approval = self._ctx, self._approval
        actions = approval.actions if self._is_plain else verdict_buttons(approval)
        asked = question(self._payload, self.rules, ui=self._ui, actions=actions)

        async def this_call() -> str | None:
            return asker

        # The answers under one key are matched to its questions by their order. A replay may skip a call that
        # was asked about earlier, say because its skill fails to load, and the next call would then get that
        # answer. So each question records which call asked it, and another call's answer is passed over.
        while asker and await ctx.step(f"asker:{key}", this_call) != asker:
            await ctx.interrupt(asked, key=key)
        if not self._is_plain:
            return await decide_under(ctx, self._payload, self.rules, ui=self._ui, actions=actions, key=key)
        answer, pause = await answer_to(ctx, asked, key)
        reason = pause.votes[-1].reason if pause and pause.votes else ""
        return Decision("approved" if is_given_by(approval, answer) else "rejected", reason)

    def declined(self, decision: Decision) -> str:
        if decision.outcome == "withdrawn":
            return "The request was withdrawn, so the call did not run."
        return declined_text(self._approval.declined, decision.reason, by_staff=bool(self.rules.permission))
