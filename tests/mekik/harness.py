"""Runs one node in a real graph, inside a small stand-in for the engine's turn."""

import asyncio
from types import SimpleNamespace

from mekik_django import mekik
from mekik_django.catalogs.skills import skill_source
from mekik_django.engine.rules.questions import Pause
from mekik_django.engine.scope import current_turn
from mekik_django.ilmek import END, START, Abort, Graph, InMemoryCheckpointer, Resume, Start, channel
from mekik_django.ilmek.parts import is_async


class Scope:
    conversation_id = "c"
    forms = SimpleNamespace(
        path_of=lambda form: f"shop.{form.__name__}", restore=lambda cleaned: {"restored": cleaned}
    )

    def __init__(self, skills=None):
        self.skills = skill_source(skills)
        self.drains = 0

    async def user(self):
        return "ada"

    async def call(self, fn, *args, pool=None):
        return await fn(*args) if is_async(fn) else await asyncio.to_thread(fn, *args)

    async def drain(self):
        self.drains += 1

    def describe(self, error):
        return str(error) if isinstance(error, mekik.UserError) else "reference 1"

    async def take_answer(self, source_id, payload, mark):
        question = Pause.from_runtime(self.conversation_id, source_id, payload)
        return question if mark == question.rules.mark else None


class Node:
    """`body(ctx)` as a graph. The attributes describe the latest run; `value` is what `body` returned."""

    def __init__(self, body, scope=None):
        self.scope = scope
        self.abort = Abort()
        self.store = InMemoryCheckpointer()

        async def node(state, ctx):
            self.task_id = ctx.task_id
            self.value = await Scope().call(body, ctx)

        graph = Graph("g").channel("input", channel.last_write("")).node("n", node)
        self.graph = graph.edge(START, "n").edge("n", END).compile()

    async def run(self, order=None, **meta):
        events = []
        token = current_turn.set(self.scope)
        try:
            end = await self.graph.drive(
                order or Start(),
                thread_id="c",
                checkpointer=self.store,
                on_event=events.append,
                meta=meta,
                abort=self.abort,
            )
        finally:
            current_turn.reset(token)
        self.status = end["status"]
        self.error = end["exceptions"][0] if self.status == "error" else None
        self.pause = end["pending"][0] if self.status == "interrupted" else None
        self.emitted = [event["payload"] for event in events if event["type"] == "custom"]
        return self

    async def answer(self, answer, **meta):
        return await self.run(Resume({self.pause["id"]: answer}), **meta)

    def sent(self, key):
        return [payload[key] for payload in self.emitted if key in payload]


def awaiting(helper, *args, **kwargs):
    async def body(ctx):
        return await helper(ctx, *args, **kwargs)

    return body


async def run(body, scope=None, **meta):
    return await Node(body, scope).run(**meta)
