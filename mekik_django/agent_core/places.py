"""Matches a tool's calls to those of an earlier pass, for a model whose replies are not recorded.

Such a model is asked again on every pass, and may make its calls in another order, or with other arguments.
So each call of a tool gets a numbered *place*, which the journal records, and an approval belongs to a place.
"""

import asyncio
import json
from typing import Any, TypedDict
from weakref import WeakKeyDictionary

from mekik_django.agent_core.calls import CallFailed
from mekik_django.agent_core.text import as_text
from mekik_django.engine.rules.records import digest
from mekik_django.ilmek.context import Context
from mekik_django.ilmek.journal import FREE, idempotency_key, in_step

ALREADY_MADE = (
    "The call did not run, because an earlier attempt at this reply has already made one with {}. Use those "
    "arguments to get its result: it will not run twice. Repeat this call only if it is needed as well."
)

_of_nodes: WeakKeyDictionary[Context, dict[tuple[str, str], "Places"]] = WeakKeyDictionary()


class _Entry(TypedDict):
    place: int
    fingerprint: str
    #: The call's arguments, as an approver sees them.
    shown: Any
    has_begun: bool


class Places:
    """The places of one tool, on one pass."""

    def __init__(self, tool: str) -> None:
        self._key = f"{FREE}places:{tool}"
        self._lock = asyncio.Lock()
        self._entries: list[_Entry] = []
        self._taken: set[int] = set()
        #: The places whose calls this pass has been told of, with `ALREADY_MADE`.
        self._told: set[int] = set()

    @classmethod
    def of(cls, ctx: Context, tool: str) -> "Places":
        # The journal numbers keys separately inside each step, so each step has places of its own.
        scope = (idempotency_key() if in_step() else "", tool)
        return _of_nodes.setdefault(ctx, {}).setdefault(scope, cls(tool))

    async def take(self, ctx: Context, data: Any, shown: Any) -> int:
        """The place for a call with these arguments.

        Raises `CallFailed` if the call may be a second try, with other arguments, at one that has already
        run.
        """
        # Arguments are compared as JSON text, as they are in the key of the call's step. 10 equals 10.0 in
        # Python, but the two would be different steps.
        fingerprint = digest(json.dumps(data, sort_keys=True))
        while ctx._would_replay(self._key):  # noqa: SLF001
            self._entries.append(await ctx.step(self._key, dict))
        place = next((each["place"] for each in self._free() if each["fingerprint"] == fingerprint), None)
        if place is not None:
            self._taken.add(place)
        await asyncio.sleep(0)  # Lets parallel calls with unchanged arguments take their own places first.
        if place is None:
            place = self._other_place(fingerprint, shown)
            await self._write(ctx, _Entry(place=place, fingerprint=fingerprint, shown=shown, has_begun=False))
        # Parallel calls wait here for each other's writes. Otherwise the first to pause would cut off the
        # rest.
        async with self._lock:
            return place

    async def begin(self, ctx: Context, place: int) -> None:
        """Record that the tool is about to run. From then on, the place is for these arguments alone."""
        if not (entry := self._latest()[place])["has_begun"]:
            await self._write(ctx, {**entry, "has_begun": True})

    def _other_place(self, fingerprint: str, shown: Any) -> int:
        free = self._free()
        if forgotten := [each for each in free if each["has_begun"] and each["place"] not in self._told]:
            # These places count as told only on the event loop's next round. The model made this call's
            # parallel calls before it could read the warning, so those must be refused too.
            asyncio.get_running_loop().call_soon(self._told.update, [each["place"] for each in forgotten])
            raise CallFailed(ALREADY_MADE.format(" and with ".join(as_text(e["shown"]) for e in forgotten)))
        # A place can be used again for other arguments, because the changed question voids its earlier
        # answer. But if only a redacted value differs, the question looks the same and the old answer would
        # count, so such a place is avoided.
        alike = {e["place"] for e in self._entries if e["shown"] == shown and e["fingerprint"] != fingerprint}
        unused = (each["place"] for each in free if not each["has_begun"] and each["place"] not in alike)
        place = next(unused, max({*self._latest(), *self._taken}, default=-1) + 1)
        self._taken.add(place)
        return place

    def _latest(self) -> dict[int, _Entry]:
        return {entry["place"]: entry for entry in self._entries}

    def _free(self) -> list[_Entry]:
        return [entry for place, entry in self._latest().items() if place not in self._taken]

    async def _write(self, ctx: Context, entry: _Entry) -> None:
        async def written() -> _Entry:
            return entry

        async with self._lock:  # One write at a time, so that a crash leaves no gap in the steps' numbers.
            self._entries.append(await ctx.step(self._key, written))
