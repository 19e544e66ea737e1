"""One client's side of mekik/1, from the handshake on. Transport and authentication are the caller's."""

import asyncio
from collections.abc import Awaitable, Callable, Collection, Coroutine, Mapping
from functools import partial
from itertools import count
from typing import Any

from mekik_django.catalogs.declarations import clean_skills, clean_tools, snapshot
from mekik_django.catalogs.skills import skill_catalog
from mekik_django.engine.app import App, Callback, Snapshot
from mekik_django.engine.callbacks import ComponentEvent, call
from mekik_django.engine.delivery.feed import Feed
from mekik_django.engine.rules import turns
from mekik_django.engine.rules.records import Notice, Owner
from mekik_django.ilmek import codec
from mekik_django.protocol import parsing
from mekik_django.protocol.catalogs import catalog_hash, skill_entries
from mekik_django.protocol.errors import RateLimited, Refusal
from mekik_django.protocol.frames import Frame, run_frame, text_frame, welcome_frame
from mekik_django.protocol.ids import mint, now_ms
from mekik_django.protocol.wire import encode

DOOR = "socket"

_declaration_order = count()


class Connection:
    def __init__(
        self,
        app: App,
        found: Snapshot,
        claims: Mapping[str, Any],
        send: Callable[[str], Awaitable[None]],
        gone: Callable[[], Coroutine[Any, Any, None]],
    ) -> None:
        """`send` never raises. `gone` is called if the conversation is deleted."""
        self.claims = claims
        self._app = app
        self._send_text = send
        self._host = app.serve()
        self._id = found.conversation.id
        self._owner: Owner = found.conversation.owner
        self._hello_meta: Mapping[str, Any] = {}
        self._declared: dict[str, tuple[int, list[dict[str, Any]]]] = {}
        #: The ends of this socket's own `text` frames, which it is not sent back.
        self._typed: list[str] = []
        limit = app.env.settings.sockets_per_conversation
        if limit is not None and len(self._host.connections.get(self._id, ())) >= limit:
            raise RateLimited(f"the conversation has {limit} sockets open already")
        self._feed = Feed(self._host, self._id, found.conversation.cursor, self._send_line, gone)
        self._host.connections.setdefault(self._id, []).append(self)

    async def open(self, hello: parsing.Hello, found: Snapshot) -> None:
        """Send the welcome, the catalogs and the replay, and go live (PROTOCOL.md §2)."""
        conversation = found.conversation
        self._hello_meta = hello.meta or {}
        # Before the welcome, so that a turn which any tab starts after it has these in its snapshot.
        refusals = []
        for kind, declared in ("client_tools", hello.tools), ("client_skills", hello.skills):
            try:
                if declared is not None:
                    await self._declare(kind, declared)
            except Refusal as error:
                refusals.append(error)
        await self._send(
            welcome_frame(
                conversation_id=self._id,
                user_id=self._owner.id,
                connection_id=mint("connection"),
                watermark=conversation.last_seq,
                pending=[{"id": pause.id, "data": pause.shown} for pause in found.pauses],
            )
        )
        await self._send_catalogs(hello)
        await self._feed.replay(0 if found.created else hello.watermark or 0)
        if conversation.state == "running":
            await self._send(run_frame("started"))
        self._feed.start(catch_up=not found.created)
        if not found.created:
            await self._app.greet(found)
        for refusal in refusals:
            await self._send(refusal.frame())

    def close(self) -> None:
        self._feed.close()
        siblings = self._host.connections[self._id]
        siblings.remove(self)
        if not siblings:
            del self._host.connections[self._id]

    async def handle(self, frame: parsing.ClientFrame) -> None:
        """Act on one frame, or raise the `Refusal` to send. A turn that it starts runs on its own."""
        match frame:
            case parsing.Text():
                await self._say(frame)
            case parsing.Resume():
                found = await self._app.snapshot(self._id)
                await self._app.resume(found, frame.answers, await self._meta(frame.meta), door=DOOR)
            case parsing.GenuiEvent():
                await self._route(frame)
            case parsing.Abort():
                await self._app.abort(self._id)
            case parsing.ClientTools():
                await self._declare("client_tools", frame.tools)
            case parsing.ClientSkills():
                await self._declare("client_skills", frame.skills)
            case parsing.Survey():
                about = {"app": self._app.name, "conversation_id": self._id, "user_id": self._owner.id}
                survey = {"rating": frame.rating, "comment": frame.comment, "kind": frame.kind}
                if sending := self._host.announce([Notice("survey_received", about | survey)]):
                    # So that a client cannot queue surveys faster than their receivers take them.
                    await asyncio.wait([sending])

    async def _say(self, text: parsing.Text) -> None:
        meta = await self._meta(text.meta)
        frame = text_frame(text.id or mint("msg"), "user", text.text, now_ms())
        # Noted before the commit, because the feed may have the frame before this call returns.
        self._typed.append(ending := encode(frame)[1:])
        stored = False
        try:
            draft = await self._app.say(self._id, frame, meta, door=DOOR, client_id=text.id)
            stored = draft.new_turn is not None
        finally:
            if not stored and ending in self._typed:
                self._typed.remove(ending)

    async def _route(self, event: parsing.GenuiEvent) -> None:
        """The three routes of PROTOCOL.md §10."""
        app = self._app
        found = await app.snapshot(self._id)
        payload = event.payload if isinstance(event.payload, Mapping) else {}
        submitted = [p for p in found.pauses if event.event_type == "submit" and payload.get("id") == p.id]
        waiting = [
            p for p in found.pauses if event.scope != "graph" and p.shown.get("event") == event.event_type
        ]
        if submitted:
            await app.resume(
                found, {submitted[0].id: payload.get("answer")}, await self._meta(None), door=DOOR
            )
        elif waiting:
            pause = next((pause for pause in waiting if pause.decision is None), waiting[0])
            await app.resume(found, {pause.id: event.payload}, await self._meta(None), door=DOOR)
        elif event.scope != "component" and app.on_genui_event:
            about = ComponentEvent(
                self._id, self._owner.id, event.stream_id, event.event_type, event.component, event.payload
            )
            input = await call(app.env, app.on_genui_event, about)
            if input is not None:
                change = partial(turns.start, input=codec.copy(input), meta=await self._meta(None), door=DOOR)
                await self._host.commit_and_run(app, self._id, change)

    async def _meta(self, frame_meta: Mapping[str, Any] | None) -> dict[str, Any]:
        """The turn's `ctx.meta`, but for the app's context (PROTOCOL.md §6)."""
        accept, offered = self._app.accept_client_meta, {**self._hello_meta, **(frame_meta or {})}
        meta: dict[str, Any] = {"auth": self.claims}
        if callable(accept):
            meta["client"] = await call(self._app.env, accept, offered)
        elif isinstance(accept, Collection):
            meta["client"] = {key: value for key, value in offered.items() if key in accept}
        elif accept:
            meta["client"] = offered
        for kind in "client_tools", "client_skills":
            siblings = self._host.connections.get(self._id, ())
            if declared := sorted(c._declared[kind] for c in siblings if kind in c._declared):
                meta[kind] = snapshot(entries for _, entries in declared)
        return {key: codec.copy(value) for key, value in meta.items() if value}

    async def _declare(self, kind: str, raw: list[Any]) -> None:
        tools = kind == "client_tools"
        option: bool | Callback = self._app.client_tools if tools else self._app.client_skills
        if option:
            clean = clean_tools if tools else clean_skills
            entries = clean(raw)
            if callable(option):
                entries = clean(list(await call(self._app.env, option, entries) or ()))
            self._declared[kind] = next(_declaration_order), entries

    async def _send_catalogs(self, hello: parsing.Hello) -> None:
        app = self._app
        if components := app.components():
            await self._send_catalog(
                "genui_components", "components", components, components, hello.components_hash
            )
        if app.skills and (skills := await call(app.env, skill_catalog, app.skills)):
            await self._send_catalog("skills", "skills", skills, skill_entries(skills), hello.skills_hash)

    async def _send_catalog(
        self, type: str, field: str, entries: list[Frame], hashed: list[Frame], known_hash: str | None
    ) -> None:
        hash = catalog_hash(hashed)
        content = {"unchanged": True} if hash == known_hash else {field: entries}
        await self._send({"type": type, "hash": hash, **content})

    async def _send(self, frame: Frame) -> None:
        await self._send_text(encode(frame))

    async def _send_line(self, line: str) -> None:
        if self._typed and line.endswith(self._typed[0]):
            del self._typed[0]
        else:
            await self._send_text(line)
