"""The ORM stores of one database, saved together."""

from collections.abc import Callable, Sequence

from mekik_django.engine.rules.draft import Draft, News
from mekik_django.stores.attachments import OrmAttachmentStore
from mekik_django.stores.boxes import OrmMailboxStore, OrmOutboxStore
from mekik_django.stores.checkpoints import OrmCheckpointStore
from mekik_django.stores.conversations import OrmConversationStore
from mekik_django.stores.langgraph import OrmLangGraphStore
from mekik_django.stores.tasks import OrmTaskStore
from mekik_django.stores.transcript import OrmHistoryStore
from mekik_django.stores.usage import OrmUsageStore


class Tables:
    def __init__(self, alias: str) -> None:
        self.alias = alias
        self.history = OrmHistoryStore(alias)
        self.conversations = OrmConversationStore(alias)
        self.checkpoints = OrmCheckpointStore(alias)
        self.langgraph = OrmLangGraphStore(alias)
        self.tasks = OrmTaskStore(alias)
        self.mailbox = OrmMailboxStore(alias)
        self.outbox = OrmOutboxStore(alias)
        self.usage = OrmUsageStore(alias)
        self.attachments = OrmAttachmentStore(alias)
        self.listeners: set[Callable[[Sequence[News]], None]] = set()

    def save(self, drafts: Sequence[Draft]) -> None:
        # Conversations first: MariaDB checks a foreign key at once.
        for store in (
            self.conversations,
            self.history,
            self.checkpoints,
            self.langgraph,
            self.tasks,
            self.mailbox,
            self.outbox,
            self.usage,
            self.attachments,
        ):
            store.save(drafts)

    def publish(self, commits: Sequence[News]) -> None:
        if commits:
            for listener in tuple(self.listeners):
                listener(commits)
