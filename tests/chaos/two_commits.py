"""The scripted graph on nodes that take a message out of the mailbox first, and begin its turn afterwards."""

import asyncio

from mekik_django.engine.rules import inputs, mailbox
from mekik_django.engine.worker.poller import Poller
from tests.fleet.asgi import application

__all__ = ["application"]

#: By conversation, the message that is in this process's memory alone.
taken = {}
begin_next, waiting = inputs._begin_next, mailbox.waiting


def only_take(draft):
    if draft.conversation.id not in taken and (messages := waiting(draft, "message")):
        taken[draft.conversation.id] = messages[0]
        mailbox.remove(draft, messages[0].key)


def with_the_taken(draft, *kinds):
    first = [taken[draft.conversation.id]] if kinds == ("message",) else []
    return first + waiting(draft, *kinds)


async def claim_in_two_commits(poller, due, *, more, claim=Poller._claim):
    await claim(poller, due, more=more)
    if due.reason == "mailbox_due" and due.conversation_id in taken:
        await asyncio.sleep(0.5)
        await poller._worker.commit_and_run(poller._worker.apps[due.app], due.conversation_id, begin)


def begin(draft):
    if draft.conversation.is_free and draft.conversation.id in taken:
        begin_next(draft)
        del taken[draft.conversation.id]


inputs._begin_next, mailbox.waiting, Poller._claim = only_take, with_the_taken, claim_in_two_commits
