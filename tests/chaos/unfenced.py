"""The scripted graph on nodes that write whether or not they hold the lease."""

from mekik_django.engine.rules import turns
from mekik_django.engine.writing import checkpointer
from tests.fleet.asgi import application

__all__ = ["application"]


def let_anyone_write(draft, holder, lease_seconds, fence=turns.fence):
    draft.conversation.writes = 0
    if draft.conversation.holder:
        fence(draft, draft.conversation.holder, lease_seconds)


turns.fence = let_anyone_write
checkpointer.TurnCheckpointer.lose = lambda self, error: None
