"""An app: one graph with its options, and the calls through which every door starts a turn."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from mekik_django.catalogs.skills import SkillSource
from mekik_django.engine.callbacks import ConversationInfo, call
from mekik_django.engine.ports import Backplane, Environment, Runtime, Storage
from mekik_django.engine.rules import pauses, turns
from mekik_django.engine.rules.draft import Draft
from mekik_django.engine.rules.records import ConversationRecord, Owner, Pause
from mekik_django.engine.worker.worker import Host, host_for
from mekik_django.protocol.errors import IncompleteResume, NotFound
from mekik_django.protocol.frames import Frame, message_frame
from mekik_django.protocol.ids import mint, now_ms
from mekik_django.protocol.wire import clean_id, to_wire

Callback = Callable[..., Any]

#: The apps that this process has a door for, by name. It runs their waiting and cut-off turns.
#: An app is built when first asked for, since routes may be declared before Django is set up.
mounted: dict[str, Callable[[], "App"]] = {}


def serve_mounted() -> None:
    for app in list(mounted.values()):
        app().serve()


@dataclass(frozen=True)
class Snapshot:
    conversation: ConversationRecord
    pauses: Sequence[Pause] = ()
    created: bool = False


@dataclass(frozen=True, kw_only=True, eq=False)
class App:
    name: str
    runtime: Runtime
    storage: Storage
    backplane: Backplane | None
    env: Environment
    input: Callback | None = None
    reply: Callback | None = None
    context: Callback | None = None
    accept_client_meta: bool | Collection[str] | Callback = False
    greeting: Any = None
    #: Gives the component catalog. It is a function because templates can be read only after start-up.
    components: Callable[[], list[dict[str, Any]]] = list
    on_genui_event: Callback | None = None
    client_tools: bool | Callback = False
    skills: SkillSource | None = None
    client_skills: bool | Callback = False
    recursion_limit: int = 25

    def host(self) -> Host:
        host = host_for(self.storage, self.env)
        host.join(self.backplane)
        return host

    def serve(self) -> Host:
        """Have this loop, which must be one that lasts, take the turns that wait for a node."""
        host = self.host()
        if host.apps.get(self.name) is not self:
            for app in [build() for build in mounted.values()]:
                if app.storage is self.storage:
                    host.apps.setdefault(app.name, app)
            host.apps[self.name] = self
        return host

    def look(self, conversation_id: str | None) -> Snapshot | None:
        """This app's conversation of that id, with its open pauses. It blocks."""
        store = self.storage.conversations
        conversation = store.get(conversation_id) if conversation_id and clean_id(conversation_id) else None
        if conversation is None or conversation.app != self.name:
            return None
        return Snapshot(conversation, store.pauses(conversation.id) if conversation.state == "paused" else ())

    async def snapshot(self, conversation_id: str) -> Snapshot:
        snapshot = await self.storage.read(partial(self.look, conversation_id))
        if snapshot is None:
            raise NotFound("no such conversation")
        return snapshot

    async def find(self, owner: Owner, conversation_id: str | None) -> Snapshot | None:
        """The conversation, if it exists and is this owner's."""
        snapshot = await self.storage.read(partial(self.look, conversation_id)) if conversation_id else None
        return snapshot if snapshot and snapshot.conversation.owner.key == owner.key else None

    async def create(self, owner: Owner) -> Snapshot:
        """A new conversation. Its greeting is in the same commit, so no other node can greet it too."""
        record = ConversationRecord(mint("conv"), self.name, owner)
        greeting = await self._greeting(record)

        def change(draft: Draft) -> None:
            turns.post(draft, greeting)
            draft.notify("conversation_started", user_id=owner.id, user_pk=owner.user_pk)

        draft = await self.host().commit(record.id, change, create=record)
        return Snapshot(draft.conversation, created=True)

    async def greet(self, snapshot: Snapshot) -> None:
        """Greet a conversation that was left empty before the app had a greeting."""
        if snapshot.conversation.last_seq == 0 and (greeting := await self._greeting(snapshot.conversation)):

            def change(draft: Draft) -> None:
                if draft.conversation.last_seq == 0:
                    turns.post(draft, greeting)

            await self.host().commit(snapshot.conversation.id, change)

    async def say(
        self,
        conversation_id: str,
        frame: Frame,
        meta: Mapping[str, Any],
        *,
        door: str,
        client_id: str | None = None,
    ) -> Draft:
        """Start a turn with a user's `text` frame. Raises `Busy` or `Interrupted`."""
        change = partial(turns.say, frame=frame, meta=meta, door=door, client_id=client_id)
        return await self.host().commit_and_run(self, conversation_id, change)

    async def resume(
        self, snapshot: Snapshot, answers: Mapping[str, Any], meta: Mapping[str, Any], *, door: str
    ) -> Draft:
        """Answer from the conversation's side. On `IncompleteResume`, the answers given are kept."""
        conversation = snapshot.conversation
        pauses.require_paused(conversation)
        vet = partial(
            pauses.vet, self.env, conversation, snapshot.pauses, answers, door=door, from_owner=True
        )
        decisions = (
            await self.env.run_sync(vet)
            if any(pause.rules.as_stored() for pause in snapshot.pauses)
            else vet()
        )
        change = partial(pauses.answer, decisions=decisions, meta=meta, door=door)
        draft = await self.host().commit_and_run(self, conversation.id, change)
        if draft.new_turn is None:
            raise IncompleteResume(draft.unanswered)
        return draft

    async def abort(self, conversation_id: str) -> None:
        host = self.host()
        if runner := host.runner(conversation_id):
            runner.abort.set()
        await host.commit(conversation_id, turns.abort)

    async def _greeting(self, conversation: ConversationRecord) -> list[Frame]:
        greeting = self.greeting
        if callable(greeting):
            greeting = await call(
                self.env, greeting, ConversationInfo(conversation.id, conversation.owner.id)
            )
        return message_frames(greeting)


def message_frames(messages: Any) -> list[Frame]:
    """Bot frames for a string, a message description, or a list of these."""
    messages = to_wire(messages)
    frames = (
        message_frame(message, mint=mint, now=now_ms)
        for message in (messages if isinstance(messages, list) else [messages])
        if message
    )
    return [frame for frame in frames if frame]
