"""The server's side of one mekik/1 socket, once it is known whose it is. The transport is the caller's."""

import asyncio
import json
from collections.abc import Mapping
from typing import Any

from mekik_django.catalogs.declarations import Declarations, snapshot
from mekik_django.catalogs.skills import skill_catalog
from mekik_django.engine.app import ComponentEvent
from mekik_django.engine.delivery.feed import Gone, Send
from mekik_django.engine.rules.component_events import recording
from mekik_django.engine.rules.records import Notice
from mekik_django.engine.service import Service, Snapshot, require_complete, user_message
from mekik_django.engine.worker.serving import serve
from mekik_django.ilmek import codec
from mekik_django.protocol import parsing
from mekik_django.protocol.catalogs import catalog_hash, skill_entries
from mekik_django.protocol.errors import NotInterrupted, RateLimited, Refusal
from mekik_django.protocol.frames import EXTENSIONS, Frame, receipt_frame, run_frame, welcome_frame
from mekik_django.protocol.ids import mint
from mekik_django.protocol.wire import encode


class Connection:
    def __init__(
        self, service: Service, found: Snapshot, claims: Mapping[str, Any], send: Send, gone: Gone
    ) -> None:
        """`send` never raises. `gone` is called if the conversation is deleted."""
        self.claims = claims
        self._service = service
        self._app = service.app
        self._send_text = send
        self._hub = serve(service.app).hub
        self._id = found.conversation.id
        self._owner = found.conversation.owner
        self._hello_meta: Mapping[str, Any] = {}
        self._asked_for: list[Any] = []
        #: Those that the client asked for and the app offers.
        self.extensions: list[str] = []
        self._declared = Declarations()
        #: This socket's own messages that its feed has yet to reach. The protocol does not send them back.
        self._typed: list[Frame] = []
        limit = self._app.env.settings.sockets_per_conversation
        if limit is not None and len(self._hub.connections.get(self._id, ())) >= limit:
            raise RateLimited(f"the conversation has {limit} sockets open already")
        self._feed = self._hub.add_feed(self._id, found.conversation.cursor, self._send_line, gone)
        self._hub.connections.setdefault(self._id, []).append(self._declared)

    async def open(self, hello: parsing.Hello, found: Snapshot) -> None:
        """Send the welcome, the catalogs and the replay, and go live (PROTOCOL.md §2)."""
        conversation = found.conversation
        self._hello_meta = hello.meta or {}
        self._asked_for = hello.extensions or []
        optional = {"queue": self._app.queues, "uploads": self._app.options.uploads}
        self.extensions = [
            name for name in EXTENSIONS if name in self._asked_for and optional.get(name, True)
        ]
        # These count before the welcome is sent, so any turn that a tab starts after it can use them.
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
                extensions=self.extensions,
                details=self._welcome_details(),
            )
        )
        await self._send_catalogs(hello)
        watermark = 0 if found.created else hello.watermark or 0
        await self._feed.replay(watermark, with_runs="runs" in self.extensions)
        if conversation.state == "running":
            await self._send(run_frame("started"))
        self._feed.start(catch_up=not found.created)
        if not found.created:
            await self._service.greet(conversation)
        for refusal in refusals:
            await self._send(refusal.frame())

    @property
    def conversation_id(self) -> str:
        return self._id

    def close(self) -> None:
        self._hub.remove_feed(self._feed)
        siblings = self._hub.connections[self._id]
        siblings.remove(self._declared)
        if not siblings:
            del self._hub.connections[self._id]

    async def handle(self, frame: parsing.ClientFrame) -> None:
        """Act on one frame, or raise the `Refusal` to send. A turn that it starts runs on its own."""
        match frame:
            case parsing.Text():
                await self._say(frame)
            case parsing.Resume():
                await self._resume(await self._service.snapshot(self._id), frame.answers, frame.meta)
            case parsing.GenuiEvent():
                await self._route(frame)
            case parsing.Abort():
                await self._service.aabort(self._id)
            case parsing.Withdraw():
                await self._service.awithdraw(self._id, self._owner, frame.id)
            case parsing.ClientTools():
                await self._declare("client_tools", frame.tools)
            case parsing.ClientSkills():
                await self._declare("client_skills", frame.skills)
            case parsing.Ping() if "heartbeat" in self.extensions:
                await self.pong()
            case parsing.ListConversations() if "conversations" in self.extensions:
                listed = await self._service.listed(self._owner, frame.ids)
                await self._send({"type": "conversation_list", "data": {"conversations": listed}})
            case parsing.Read():
                await self._service.mark_read(self._id, frame.seq)
            case parsing.Survey():
                about = {"app": self._app.name, "conversation_id": self._id, "user_id": self._owner.id}
                survey = {"rating": frame.rating, "comment": frame.comment, "kind": frame.kind}
                await self._service.report_survey(
                    self._id, notice := Notice("survey_received", about | survey)
                )
                if sending := self._hub.announce([notice]):
                    # Waiting keeps a client from sending surveys faster than their receivers take them.
                    await asyncio.wait([sending])

    async def pong(self) -> None:
        await self._send({"type": "pong"})

    def _welcome_details(self) -> Frame:
        details: Frame = {}
        if "conversations" in self.extensions:
            details["anonymous"] = self._owner.kind == "asserted"
        if "uploads" in self.extensions and (uploads := self._app.options.uploads):
            limits = {"maxBytes": uploads.max_bytes, "maxFiles": uploads.max_files}
            details["uploads"] = {**limits, "types": uploads.types}
        return details

    async def _say(self, text: parsing.Text) -> None:
        meta, frame = await self._meta(text.meta), user_message(text.text, text.id)
        # To a client that knows nothing of uploads, `files` is an unknown field, as it always was.
        if text.files and "uploads" in self._asked_for:
            frame["data"]["files"] = await self._service.describe_files(self._id, text.files)
        # It is noted before the commit, because the feed may have the frame before the commit returns.
        self._typed.append(frame)
        stored = False
        try:
            draft = await self._service.receive(self._id, frame, meta, text.id)
            stored = bool(draft.batches)
        finally:
            if not stored and frame in self._typed:
                self._typed.remove(frame)
        if not stored:
            await self._send_receipt(frame)  # It was stored when it was first sent.
        require_complete(draft)

    async def _resume(self, found: Snapshot, answers: Mapping[str, Any], meta: Any = None) -> None:
        require_complete(await self._service.resume(found, answers, await self._meta(meta), has_ui=True))

    async def _route(self, event: parsing.GenuiEvent) -> None:
        """The event submits a pause's form, answers an `on_event`, or goes to the app (PROTOCOL.md §10)."""
        found = await self._service.snapshot(self._id)
        payload = event.payload if isinstance(event.payload, Mapping) else {}
        if event.event_type == "submit" and any(payload.get("id") == pause.id for pause in found.pauses):
            await self._answer_with(event, found, {payload["id"]: payload.get("answer")})
        elif event.scope != "graph" and (pause := await self._service.pause_for(found, event)):
            await self._answer_with(event, found, {pause.id: event.payload})
        elif event.scope != "component" and (on_genui_event := self._app.options.on_genui_event):
            about = ComponentEvent(
                self._id, self._owner.id, event.stream_id, event.event_type, event.component, event.payload
            )
            if (input := await self._app.env.call(on_genui_event, about)) is None:
                await self._service.record_event(self._id, event)
            else:
                meta = await self._meta(None)
                await self._service.start(self._id, codec.copy(input), meta, wrapper=recording(event))
        elif event.id:
            raise NotInterrupted("nothing waits for this event")

    async def _answer_with(
        self, event: parsing.GenuiEvent, found: Snapshot, answers: Mapping[str, Any]
    ) -> None:
        meta, wrapper = await self._meta(None), recording(event)
        require_complete(await self._service.resume(found, answers, meta, has_ui=True, wrapper=wrapper))

    async def _meta(self, frame_meta: Mapping[str, Any] | None) -> dict[str, Any]:
        """The turn's `ctx.meta` (PROTOCOL.md §6). The runner adds the app's context to it."""
        client = await self._app.client_meta({**self._hello_meta, **(frame_meta or {})})
        meta: dict[str, Any] = {"auth": self.claims, "client": client}
        for kind in "client_tools", "client_skills":
            siblings = self._hub.connections.get(self._id, ())
            if declared := sorted(each.latest[kind] for each in siblings if kind in each.latest):
                meta[kind] = snapshot(entries for _, entries in declared)
        return {key: codec.copy(value) for key, value in meta.items() if value}

    async def _declare(self, kind: str, raw: list[Any]) -> None:
        if (entries := await self._app.declared(kind, raw)) is not None:
            self._declared.replace(kind, entries)

    async def _send_catalogs(self, hello: parsing.Hello) -> None:
        app = self._app
        if components := app.components():
            await self._send_catalog(
                "genui_components", "components", components, components, hello.components_hash
            )
        if app.skills and (skills := await app.env.call(skill_catalog, app.skills)):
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
        if self._typed and self._typed[0].items() <= (stored := json.loads(line)).items():
            del self._typed[0]
            await self._send_receipt(stored)
        else:
            await self._send_text(line)

    async def _send_receipt(self, text: Frame) -> None:
        if "receipts" in self.extensions:
            await self._send(receipt_frame(text))
