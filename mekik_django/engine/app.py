"""An app as the engine knows it: its options, and what its callbacks are given."""

from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import KW_ONLY, dataclass
from functools import cached_property, partial
from typing import Any, Literal, Self

from mekik_django.catalogs.components import Component
from mekik_django.catalogs.declarations import Entry, clean_skills, clean_tools
from mekik_django.catalogs.skills import SkillSource
from mekik_django.engine.budget import BudgetOption, refusal_under
from mekik_django.engine.ports import Backplane, Environment, Storage
from mekik_django.engine.rules.records import ConversationRecord, TurnRequest
from mekik_django.engine.runtime import Runtime
from mekik_django.engine.uploads import Uploads

Callback = Callable[..., Any]


@dataclass(frozen=True, eq=False)
class Options:
    """The arguments of `MekikApp`, as they were given. docs/reference.md describes each."""

    graph: Any
    _: KW_ONLY
    name: str | None = None
    input: Callback | None = None
    reply: Callback | None = None
    context: Callback | None = None
    accept_client_meta: bool | Collection[str] | Callback = False
    greeting: Any = None
    authenticator: Callback | None = None
    components: Iterable[Component | Mapping[str, Any]] = ()
    on_genui_event: Callback | None = None
    client_tools: bool | Callback = False
    skills: Any = None
    client_skills: bool | Callback = False
    recursion_limit: int = 25
    storage: Storage | None = None
    backplane: Backplane | None = None
    when_busy: Literal["refuse", "queue"] = "refuse"
    budget: BudgetOption = None
    uploads: Uploads | None = None


@dataclass(frozen=True, eq=False)
class App:
    """The options, and what was made of them. An app may be built before Django is set up."""

    name: str
    env: Environment
    options: Options
    #: `None` where the graph is not at hand, as in the admin. Turns then wait for a process that has it.
    runtime: Runtime | None = None
    skills: SkillSource | None = None
    #: Gives the component catalog. It is a function because templates can be read only after start-up.
    components: Callable[[], list[dict[str, Any]]] = list

    @property
    def queues(self) -> bool:
        return self.options.when_busy == "queue"

    @cached_property
    def storage(self) -> Storage:
        return self.options.storage or self.env.default_storage()

    @cached_property
    def backplane(self) -> Backplane | None:
        return self.options.backplane or self.env.default_backplane()

    async def client_meta(self, offered: Mapping[str, Any]) -> Any:
        """What `accept_client_meta` keeps of what a client sent."""
        accept = self.options.accept_client_meta
        if callable(accept):
            return await self.env.call(accept, offered)
        if isinstance(accept, Collection):
            return {key: value for key, value in offered.items() if key in accept}
        return offered if accept else None

    async def declared(self, kind: str, raw: list[Any]) -> list[Entry] | None:
        """The `client_tools` or `client_skills` that the app takes of these, or `None` if it takes none."""
        tools = kind == "client_tools"
        if not (option := self.options.client_tools if tools else self.options.client_skills):
            return None
        clean = clean_tools if tools else clean_skills
        entries = clean(raw)
        return clean(list(await self.env.call(option, entries) or ())) if callable(option) else entries

    async def over_budget(self, conversation: ConversationRecord) -> str | None:
        """The sentence for the customer, if the conversation's owner has spent the budget."""
        if callable(budget := self.options.budget):
            budget = await self.env.call(budget, ConversationInfo.of(conversation))
        if budget is None:
            return None
        return await self.storage.read(partial(refusal_under, budget, self.storage.usage, conversation))

    def over_budget_now(self, conversation: ConversationRecord) -> str | None:
        """Like `over_budget`, but on the caller's thread and in the caller's transaction."""
        if callable(budget := self.options.budget):
            budget = self.env.call_now(budget, ConversationInfo.of(conversation))
        return refusal_under(budget, self.storage.usage, conversation)


@dataclass(frozen=True)
class ConversationInfo:
    id: str
    user_id: str
    tenant: str = ""

    @classmethod
    def of(cls, conversation: ConversationRecord) -> Self:
        return cls(conversation.id, conversation.owner.id, conversation.owner.tenant)


@dataclass(frozen=True)
class TurnInfo:
    #: The customer's message. It is empty if an answer or a component's event began the turn.
    text: str
    #: What `accept_client_meta` kept.
    meta: Mapping[str, Any]


def about_the_turn(
    conversation: ConversationRecord, request: TurnRequest
) -> tuple[ConversationInfo, TurnInfo]:
    """The arguments of an app's `context=`."""
    return ConversationInfo.of(conversation), TurnInfo(request.text or "", request.meta.get("client", {}))


@dataclass(frozen=True)
class ComponentEvent:
    conversation_id: str
    user_id: str
    stream_id: str
    event_type: str
    component: str | None
    payload: Any
