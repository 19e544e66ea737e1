"""Random turns, answers, aborts, crashes and lost deliveries, checked against the guarantees."""

import asyncio
from collections import Counter

from django.test import override_settings
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

from mekik_django import MekikApp, mekik
from mekik_django.engine.worker.serving import stop_workers
from mekik_django.stores import InMemoryStorage
from mekik_django.testing import AsyncChat
from tests.engine.conftest import ilmek_graph
from tests.engine.test_turns import again
from tests.servers import of_type, outcome


class Conversation(RuleBasedStateMachine):
    """One tab acts. `state` is what it should find, and another tab only watches."""

    def __init__(self):
        super().__init__()
        self.runner = asyncio.Runner()
        self.state, self.turns, self.takeovers = "idle", 0, 0
        self.effects, self.expected = Counter(), Counter()
        self.old_pauses = []
        self.storage = InMemoryStorage()
        self.app = MekikApp(ilmek_graph("machine", [self.work]), storage=self.storage)
        self.chat = self.run(AsyncChat(self.app).__aenter__())
        self.watcher = self.run(again(self.chat).__aenter__())

    def run(self, coroutine):
        return self.runner.run(coroutine)

    async def work(self, state, ctx):
        verb, turn = state["input"].split()
        await ctx.step("look_up", lambda: self.happen(f"look_up {turn}"))
        if verb == "fail":
            raise mekik.UserError("no")
        if verb == "ask" and await mekik.approve(ctx, {}):
            await ctx.step("refund", lambda: self.happen(f"refund {turn}"))
        if verb == "hang":
            mekik.event(ctx, "hanging")
            await asyncio.Event().wait()
        return {"reply": state["input"]}

    async def happen(self, effect):
        self.effects[effect] += 1

    async def until_hanging(self):
        while (await self.chat.receive()).get("chunk", {}).get("name") != "hanging":
            pass

    @rule(verb=st.sampled_from(["echo", "fail", "ask", "hang"]))
    def say(self, verb):
        self.turns += 1
        text = f"{verb} {self.turns}"
        self.run(self.chat.send_frame({"type": "text", "data": {"text": text}}))
        if self.state != "idle":
            assert (
                self.run(self.chat.wait()).status == {"running": "busy", "paused": "interrupted"}[self.state]
            )
            return
        self.current, self.takeovers = self.turns, 0
        self.expected[f"look_up {self.current}"] = 1
        if verb == "hang":
            self.run(self.until_hanging())
        else:
            turn = self.run(self.chat.wait())
            endings = {
                "echo": ("finished", text),
                "fail": ("error", "⚠️ work: no"),
                "ask": ("interrupted", ""),
            }
            assert (turn.status, turn.reply) == endings[verb]
        self.state = {"ask": "paused", "hang": "running"}.get(verb, "idle")

    @precondition(lambda self: self.state == "paused")
    @rule(approved=st.booleans())
    def answer(self, approved):
        self.old_pauses += self.chat.pending
        assert self.run(self.chat.answer(approved)).reply == f"ask {self.current}"
        self.expected[f"refund {self.current}"] += approved
        self.state = "idle"

    @precondition(lambda self: self.old_pauses)
    @rule(index=st.integers(0))
    def answer_an_old_pause(self, index):
        turn = self.run(self.chat.answer(True, to=self.old_pauses[index % len(self.old_pauses)]))
        refusals = {"idle": "not_interrupted", "running": "busy", "paused": "incomplete_resume"}
        assert turn.status == refusals[self.state]

    @rule()
    def abort(self):
        self.run(self.chat.send_frame({"type": "abort"}))
        if self.state == "running":
            assert self.run(self.chat.wait()).status == "aborted"
            self.state = "idle"

    @precondition(lambda self: self.state == "running")
    @rule()
    def lose_the_lease(self):
        def expire(draft):
            draft.conversation.holder, draft.conversation.due = "a node that died", 0

        self.storage.commit_now(self.chat.conversation_id, expire)
        self.takeovers += 1
        if self.takeovers <= 3:
            self.run(self.until_hanging())
        else:
            assert self.run(self.chat.wait()).status == "error"
            self.state = "idle"

    @rule()
    def post_with_its_delivery_lost(self):
        listeners, self.storage.listeners = self.storage.listeners, set()
        self.app.post(self.chat.conversation_id, "notice")
        self.storage.listeners = listeners
        assert self.run(self.chat.receive())["data"] == {"text": "notice"}

    @invariant()
    def each_effect_happened_once(self):
        assert self.effects == self.expected

    @rule()
    def replay_equals_what_was_seen_live(self):
        async def compare():
            async with again(self.chat) as replay:
                stored = replay.frames[1:]
                assert bool(replay.pending) == (self.state == "paused")
            while len(seen := [frame for frame in self.watcher.frames if "seq" in frame]) < len(stored):
                await self.watcher.receive()
            assert seen == stored
            assert [frame["seq"] for frame in stored] == list(range(1, len(stored) + 1))
            started = [outcome([frame]) == "started" for frame in of_type(self.watcher.frames, "run")]
            assert started == [number % 2 == 0 for number in range(len(started))]

        self.run(compare())

    def teardown(self):
        try:
            self.replay_equals_what_was_seen_live()
        finally:
            self.run(self.chat.__aexit__())
            self.run(self.watcher.__aexit__())
            self.run(stop_workers(grace=0))
            self.runner.close()


def test_the_engine_keeps_its_guarantees():
    quick = settings(max_examples=40, stateful_step_count=30, derandomize=True, deadline=None, database=None)
    with override_settings(MEKIK={"POLL_SECONDS": 0.005}):
        run_state_machine_as_test(Conversation, settings=quick)
