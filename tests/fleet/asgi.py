"""A graph that follows a script: the message is a job's name, then what to do, word by word.

Each run of a step adds a line to the file `calls`. A word that ends in `+hold` stays inside its step until
the test makes a file with the job's name. `+freeze` and `+unanswered` cause that mishap, once, in the
commit that stores the word's token or step. A `token` between two of `drip` is, as a rule, appended.

The app at `queue/` also has a webhook, and `handle` is an event handler that now and then fails once.
"""

import asyncio
import json
import os
import re
import signal
import time
import uuid
from datetime import timedelta
from functools import partial
from pathlib import Path

from channels.routing import ProtocolTypeRouter, URLRouter
from django.core.asgi import get_asgi_application
from django.db import OperationalError, connections
from django.urls import path, re_path

django_application = get_asgi_application()

from demo_project.shop.models import Order  # noqa: E402
from mekik_django import MekikApp, mekik  # noqa: E402
from mekik_django.consumers import MekikConsumer  # noqa: E402
from mekik_django.ilmek import START, Graph, StepInDoubt, channel  # noqa: E402
from mekik_django.lifespan import lifespan  # noqa: E402
from mekik_django.stores import OrmStorage  # noqa: E402
from mekik_django.stores.conversations import OrmConversationStore  # noqa: E402

FOLDER = Path(os.environ["MEKIK_TEST_FOLDER"])
SOON = timedelta(milliseconds=50)


class Step:
    def __init__(self, job, word, index):
        self.job = job
        self.verb, _, self.option = word.partition("+")
        self.name = f"{self.verb}{index}"

    def log(self):
        """Returns a value that no other run has."""
        call = {"job": self.job, "step": self.name, "pid": os.getpid(), "key": mekik.idempotency_key()}
        with (FOLDER / "calls").open("a") as calls:
            calls.write(json.dumps(call) + "\n")
        return f"{self.job} {self.option} {uuid.uuid4().hex}"

    @property
    def held(self):
        return self.option == "hold" and not (FOLDER / self.job).exists()

    async def call(self):
        result = self.log()
        await asyncio.sleep(0.03)
        while self.held:
            await asyncio.sleep(0.02)
        return result

    def pay(self):
        Order.objects.create(id=uuid.uuid4().hex[:20], item=self.job, total=1)
        result = self.log()
        time.sleep(0.03)
        while self.held:
            time.sleep(0.02)
        return result


async def follow(state, ctx):
    job, *words = state["input"].split()
    for index, word in enumerate(words):
        step = Step(job, word, index)
        match step.verb:
            case "call":
                await mekik.tool(ctx, step.name, {}, step.call)
            case "pay":
                await mekik.tool(ctx, step.name, {}, step.pay, atomic=True)
            case "once":
                try:
                    await mekik.tool(ctx, step.name, {}, step.call, at_most_once=True)
                except StepInDoubt:
                    return {"reply": f"{job} in doubt"}
            case "ask":
                if await mekik.approve(ctx, {"job": job}) != "yes":
                    return {"reply": f"{job} declined"}
            case "burst":
                await mekik.stream_text(ctx, [f"{number} " for number in range(int(step.option))])
            case "drip":
                for number in range(int(step.option)):
                    mekik.text(ctx, f"{number} ")
                    await asyncio.sleep(0.01)
            case "token":
                mekik.text(ctx, f"{job} {step.option} ")
            case "wait":
                if (paid := await mekik.wait_for(ctx, "paid")) != job:
                    return {"reply": f"{job} took the event of {paid}"}
            case "nap":
                await mekik.sleep(ctx, SOON)
            case "remind":
                await ctx.step(step.name, partial(set_timers, ctx.thread_id, job), atomic=True)
            case "die":
                os.kill(os.getpid(), signal.SIGKILL)
    return {"reply": f"{job} done"}


def set_timers(conversation_id, job):
    queueing.post(conversation_id, f"{job}p posted", after=SOON)
    queueing.send(conversation_id, f"{job}t pay", after=SOON)


def handle(event):
    fails = event.id.endswith(("00", "01", "02", "03")) and not (FOLDER / event.id).exists()
    if fails:
        (FOLDER / event.id).touch()
    line = {"id": event.id, "name": event.name, "conversation": event.conversation_id, "failed": fails}
    with (FOLDER / "events").open("a") as events:
        events.write(json.dumps({**line, "turn": event.data.get("turn")}) + "\n")
    if fails:
        raise ConnectionError("the first attempt fails")


async def webhook(scope, receive, send):
    conversation_id, job = scope["url_route"]["kwargs"].values()
    await queueing.adeliver(conversation_id, "paid", job, id=job)
    await send({"type": "http.response.start", "status": 204})
    await send({"type": "http.response.body"})


def first_time(mishap, texts):
    for text in texts:
        job = re.search(rf"(\w+) {mishap} ", text)
        if job and not (marker := FOLDER / f"{job[1]}.{mishap}").exists():
            marker.touch()
            return True
    return False


def cause_mishaps(texts):
    if first_time("freeze", texts):
        signal.raise_signal(signal.SIGSTOP)
    if first_time("unanswered", texts):
        connection = connections["default"]

        def commit_and_lose_the_answer():
            del connection._commit
            connection._commit()
            connection.connection.close()
            raise OperationalError("the server closed the connection unexpectedly")

        connection._commit = commit_and_lose_the_answer


def save_with_mishaps(storage, drafts, save=OrmStorage.save):
    save(storage, drafts)
    texts = [line for draft in drafts for batch in draft.batches for line in batch.lines]
    cause_mishaps(texts + [entry.value or "" for draft in drafts for entry in draft.entries])


def advance_with_mishaps(store, appends, advance=OrmConversationStore.advance):
    batches = advance(store, appends)
    cause_mishaps([line for batch in batches if batch for line in batch.lines])
    return batches


OrmStorage.save = save_with_mishaps
OrmConversationStore.advance = advance_with_mishaps


graph = (
    Graph("script")
    .channel("input", channel.last_write(""))
    .channel("reply", channel.last_write(""))
    .node("follow", follow)
    .edge(START, "follow")
    .compile()
)
both = (
    Graph("both")
    .channel("input", channel.last_write(""))
    .channel("reply", channel.last_write(""))
    .node("left", follow)
    .node("right", follow)
    .edge(START, "left")
    .edge(START, "right")
    .compile()
)
queueing = MekikApp(graph, name="queue", when_busy="queue")
routes = [
    path("queue/", MekikConsumer.as_asgi(app=queueing)),
    path("ws/", MekikConsumer.as_asgi(graph=graph)),
    path("greeting/", MekikConsumer.as_asgi(graph=graph, name="greeting", greeting="Hello")),
    path("both/", MekikConsumer.as_asgi(graph=both)),
]
http = URLRouter([path("paid/<conversation>/<job>", webhook), re_path("", django_application)])
application = ProtocolTypeRouter({"http": http, "websocket": URLRouter(routes), "lifespan": lifespan})
