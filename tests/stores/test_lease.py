"""The lease at the two moments that a test with real processes cannot hit on purpose."""

import asyncio
import threading

import pytest

from mekik_django import MekikApp
from mekik_django.app import service_of
from mekik_django.engine.errors import LeaseLost
from mekik_django.engine.rules.records import Owner
from mekik_django.engine.worker.serving import worker_for
from mekik_django.ilmek import START, Graph, channel
from mekik_django.protocol.frames import text_frame
from mekik_django.stores import InMemoryStorage

TEXT = text_frame("m", "user", "hi", 0)


async def hang(state, ctx):
    await asyncio.Event().wait()


@pytest.fixture
def service():
    graph = Graph("hang").channel("input", channel.last_write("")).node("hang", hang).edge(START, "hang")
    return service_of(MekikApp(graph.compile(), storage=InMemoryStorage()), "socket")


async def test_a_turn_that_is_being_claimed_at_shutdown_is_handed_over(service):
    id = (await service.create(Owner("asserted", "ada"))).conversation.id
    worker = worker_for(service.app)
    await asyncio.gather(service.say(id, TEXT, {}), worker.stop(0))
    conversation = service.app.storage.conversations.get(id)
    assert (conversation.state, conversation.holder, conversation.attempts) == ("running", "", 0)


async def test_a_step_that_waited_for_a_thread_does_not_start_once_the_lease_is_lost(service, monkeypatch):
    id = (await service.create(Owner("asserted", "ada"))).conversation.id
    await service.say(id, TEXT, {})
    worker, ran, free = worker_for(service.app), [], threading.Event()
    checkpointer = worker.runner(id).checkpointer
    monkeypatch.setattr(
        worker.env, "run_sync", lambda fn, pool: asyncio.to_thread(lambda: free.wait(60) and fn())
    )
    step = asyncio.create_task(checkpointer.run_sync(lambda: ran.append("step")))
    await asyncio.sleep(0)
    checkpointer.lose(LeaseLost("it was taken over"))
    free.set()
    with pytest.raises(LeaseLost):
        await step
    assert ran == []
    await worker.stop(0)
