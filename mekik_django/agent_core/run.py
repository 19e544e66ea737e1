"""The rounds and tool calls of an agent whose loop belongs to another framework.

That loop starts again on every pass of the node, and finds its rounds and calls in the journal. The journal
normally ties a key to the asyncio task that uses it, but here the framework chooses the tasks, and may choose
differently after an upgrade. So these keys are marked `FREE`, which ties them to no task.
"""

import asyncio
import json
import math
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import fields, is_dataclass
from functools import partial
from typing import Any, Self
from weakref import WeakKeyDictionary

from django.core.exceptions import ImproperlyConfigured

from mekik_django import ilmek
from mekik_django.agent_core import memory
from mekik_django.agent_core.blocks import as_shown, in_words, result_content
from mekik_django.agent_core.calls import Call, CallFailed, Request, from_the_turn, is_recorded
from mekik_django.agent_core.endings import TOO_LONG
from mekik_django.agent_core.rounds import Round, Speech
from mekik_django.agent_core.text import tool_name
from mekik_django.approvals.approval import Approval, approval_for
from mekik_django.approvals.policy import Policies
from mekik_django.engine.rules.records import digest
from mekik_django.engine.scope import current_turn
from mekik_django.ilmek.errors import JournalMismatch
from mekik_django.ilmek.journal import FREE
from mekik_django.mekik.context import Context, get_context
from mekik_django.mekik.model_calls import require_budget
from mekik_django.mekik.tool_calls import Trace

#: Whether the framework's own marker holds a call, or a function that says so once its arguments are checked.
Marker = bool | Callable[["FrameworkCall"], Awaitable[bool]]

_current: ContextVar["AgentRun | None"] = ContextVar("agent_run", default=None)
_of_nodes: WeakKeyDictionary[Context, "AgentRun"] = WeakKeyDictionary()


def in_a_turn() -> bool:
    """Whether a turn is running. Outside one, the adapters leave their frameworks alone."""
    return current_turn.get() is not None


def require_calls_replayed(ctx: ilmek.Context) -> None:
    """Raise `JournalMismatch` if the served agent has skipped a tool call that an earlier pass ran.

    Its framework would otherwise tell the model that the call was refused, though it took effect.
    """
    for key in ctx._own_journal().not_asked():  # noqa: SLF001
        if key.startswith(prefix := f"tool:{FREE}") and "/" not in key:
            raise JournalMismatch(
                f"a call of {key.removeprefix(prefix).rpartition(':')[0]!r} ran earlier in this turn, but "
                "now the tool is hidden or its arguments are refused: check what may change inside the tool"
            )


class AgentRun:
    """The rounds and calls of one agent, on one pass.

    Only the agent that the app serves has a `speech`, which shows its text. An agent that runs inside a node,
    a tool or a guardrail shows none.
    """

    def __init__(self, speech: Speech | None = None, policies: Policies | None = None) -> None:
        #: What later turns remember of it.
        self.messages: list[memory.Message] = []
        #: The text that its rounds have shown, on this pass or an earlier one.
        self.shown = ""
        #: The ids of the calls that the framework's marker held, where it says so before it makes them.
        self.marked_calls: set[str] = set()
        self._speech = speech
        self._policies = policies or Policies()
        self._cut_off_calls: set[str] = set()
        self._calls: set[asyncio.Task[Any]] = set()

    @classmethod
    def current(cls) -> "AgentRun":
        return _current.get() or _of_nodes.setdefault(get_context(), cls())

    def __enter__(self) -> Self:
        self._token = _current.set(self)
        return self

    def __exit__(self, *exception: object) -> None:
        _current.reset(self._token)

    async def round(self, agent: str, ask: Callable[[Round], Awaitable[Any]]) -> Any:
        """Run `ask` as a step, and return the storable reply that it got from a model.

        An abort cuts it off.
        """
        ctx = get_context()

        async def asked() -> dict[str, Any]:
            await require_budget()
            round = Round(ctx, self._speech)
            reply = await ask(round)
            return {"reply": reply, "text": round.text, "shown": round.shown, "cut_off": round.cut_off_calls}

        # The served agent's name is not in the key, so that a deploy may rename it during a pause. Other
        # agents need their names to be told apart.
        key = f"{FREE}model:{'' if self._speech else agent}"
        if self._speech and isinstance(ctx, ilmek.Context) and not is_recorded(ctx, key):
            require_calls_replayed(ctx)
        found = await ctx.step(key, asked, cancellable=True)
        if found["text"].strip():
            self.messages.append(memory.from_assistant(found["text"]))
        self.shown += found["shown"]
        self._cut_off_calls = {*self._cut_off_calls, *found["cut_off"]}
        return found["reply"]

    async def call(
        self,
        request: Request,
        policies: Policies,
        work: Callable[["FrameworkCall"], Awaitable[Any]],
        *,
        id: str | int,
        marker: Marker = False,
    ) -> Any:
        """Hold the call if it needs approval, and trace `work`, which runs it by `call.run`.

        `id` is the id that the model gave the call. If the model's rounds are not recorded, it is the number
        from `Places` instead. Raises `CallFailed` if the model must be told that the call failed or did not
        run.
        """
        if isinstance(id, str) and id in self._cut_off_calls:
            self._cut_off_calls.remove(id)
            raise CallFailed(f"The call did not run. {TOO_LONG}")
        call = FrameworkCall(request, self._policies | policies, id, marker)
        # When one call pauses, a framework cancels the others, though their steps run on to the end. Each
        # call therefore has a shielded task of its own, so that its trace shows how it really ended.
        task = asyncio.create_task(call.carry_out(work, self.messages))
        self._calls.add(task)
        task.add_done_callback(self._forget)
        try:
            return await asyncio.shield(task)
        except BaseException as error:
            if not isinstance(error, Exception):
                await self.calls_ended()
            raise

    async def calls_ended(self) -> None:
        while self._calls:
            await asyncio.wait(self._calls)

    def _forget(self, task: asyncio.Task[Any]) -> None:
        self._calls.discard(task)
        with suppress(asyncio.CancelledError):
            # The caller may have been cancelled, and asyncio logs an exception that nobody has retrieved.
            task.exception()


class FrameworkCall(Call):
    def __init__(self, request: Request, policies: Policies, id: str | int, marker: Marker) -> None:
        fingerprint = digest(str(id), json.dumps(request.given, sort_keys=True, default=str))[:16]
        key = f"{FREE}{request.name}:{fingerprint}"
        super().__init__(get_context(), request, policies.of(request.name), key)
        #: Whether someone has approved it.
        self.is_approved = False
        self._policies = policies
        self._marker = marker
        # If `id` is a place, the model is asked again on every pass, and may name other arguments. The
        # approval's key then leaves the arguments out, so that the changed question voids the earlier answer.
        self._approval_key = f"approve:{key}" if isinstance(id, str) else f"approve:{FREE}{request.name}:{id}"
        self._id = digest(self._ctx.task_id, key, str(self._ctx.count(key)))[:24]

    @property
    def may_need_approval(self) -> bool:
        return bool(self._marker or self._policies.rule_for(self.name, is_marked=False))

    @property
    def _must_hold(self) -> bool:
        """A deploy may have added or removed the tool's rule, so what an earlier pass did comes first."""
        if self.has_run:
            # With no rule, it was the running tool that asked. It will ask again, by `hold_as_marked`.
            return self.was_put_to_a_rule and self.may_need_approval
        return self.was_put_to_a_rule or self.may_need_approval

    async def carry_out(
        self, work: Callable[["FrameworkCall"], Awaitable[Any]], messages: list[memory.Message]
    ) -> Any:
        def remember(outcome: Any, status: str) -> None:
            text, redacted = (
                in_words(result_content(as_shown(outcome, keys))) for keys in ((), self.policy.redact)
            )
            call = {"id": f"call_{self._id}", "name": tool_name(self.name), "args": self.data}
            messages.extend([memory.from_assistant("", [call]), memory.from_tool(call, text, status)])
            memory.note_call(self._ctx, self._id, self.name, self.shown, (redacted, status))

        try:
            await self.check()
        except CallFailed as failure:
            # If the call ran on an earlier pass, the note that says so must not be replaced by this failure.
            if not self.has_run:
                remember(failure.for_model, "error")
            raise
        try:
            if self._must_hold:
                await self._hold()
            memory.note_call(self._ctx, self._id, self.name, self.shown)
            with AgentRun(policies=self._policies):
                trace = Trace(self._ctx, self.name, id=self._id)
                result = await self.traced(trace, partial(work, self))
        except CallFailed as failure:
            remember(failure.for_model, "error")
            raise
        remember(result, "success")
        return result

    async def check(self, whose: str = "its") -> None:
        await super().check(whose)
        # NaN is neither above nor below a limit, so it would pass an approval rule.
        if not _is_finite(self.arguments):
            raise CallFailed(
                f"The call did not run, because one of {whose} arguments is not a finite number."
            )

    def require_plain(self, is_plain: bool) -> None:
        if not is_plain:
            raise ImproperlyConfigured(
                f"the atomic tool {self.name} must be a plain `def`: a transaction cannot await"
            )

    async def hold_as_marked(self) -> None:
        """Ask for approval now, for a tool that finds out as it runs that it needs one."""
        self._marker = True
        if not self.is_approved:
            await self._hold()

    async def run(self, fn: Callable[[], Awaitable[Any]]) -> Any:
        """Run `fn`, which calls the tool and returns something storable, as the call's step."""
        if self.policy.at_most_once:
            fn = partial(self._ctx.step, "run", fn, at_most_once=True, cancellable=self.policy.cancellable)
        return await self.step(partial(self.attempt, fn))

    async def _hold(self) -> None:
        self.is_approved = await self.hold(self._approval, self._approval_key, always_decides=True)

    async def _approval(self) -> Approval | None:
        if callable(self._marker) and not await self._marker(self):
            return None
        rule = self._policies.rule_for(self.name, is_marked=bool(self._marker))
        found = await approval_for(rule, self.name, self.arguments, partial(from_the_turn, self._ctx))
        return found or (Approval() if self._marker else None)


def _is_finite(value: Any) -> bool:
    """Whether every float in the value is finite, at any depth."""
    if isinstance(value, Mapping):
        value = list(value.values())
    elif is_dataclass(value):
        value = [getattr(value, field.name, None) for field in fields(value)]
    elif hasattr(type(value), "model_fields"):  # A Pydantic model gives its fields as pairs.
        value = list(value)
    if isinstance(value, list | tuple | set | frozenset):
        return all(map(_is_finite, value))
    return not isinstance(value, float) or math.isfinite(value)
