import asyncio

import pytest

from mekik_django.ilmek import InMemoryCheckpointer, NodeExited
from tests.ilmek.support import Effects, Thread, failure, forever, single


async def test_abort_from_another_thread_cancels_a_node_at_its_await():
    async def node(state, ctx):
        await asyncio.to_thread(thread.abort.set, "enough")
        await forever()

    thread = Thread(single(node))
    end = await thread.start(input="hi")
    assert (end["status"], end["reason"]) == ("aborted", "enough")
    assert (await thread.store.get("t")).channels["input"] == "hi"


@pytest.mark.parametrize("gathered", [False, True])
@pytest.mark.parametrize("then", ["await", "step", "return"])
async def test_a_running_step_finishes_and_hands_over_its_value(then, gathered):
    effects = Effects()

    async def pay():
        thread.abort.set()
        await asyncio.sleep(0.01)
        return await thread.ctx.step("inner", effects.of("paid"))

    async def body(ctx):
        ctx.emit(await ctx.step("pay", pay))
        if then == "step":
            await ctx.step("next", effects.of("next"))
        elif then == "await" and thread.abort.is_set:
            await forever()

    async def node(state, ctx):
        thread.ctx = ctx
        await (asyncio.gather(body(ctx), asyncio.sleep(0.005)) if gathered else body(ctx))
        return {"out": "finished"}

    thread = Thread(single(node))
    assert (await thread.start())["status"] == "aborted"
    assert (thread.emitted, effects) == (["paid"], ["paid"])
    assert (await thread.store.get("t")).channels["out"] is None
    assert (await thread.proceed())["state"]["out"] == "finished"
    assert effects.count("paid") == 1


async def test_a_cancellable_step_is_cut_off_and_runs_again():
    calls = []

    async def model():
        calls.append(1)
        if len(calls) == 1:
            thread.abort.set()
            await forever()

    thread = Thread(single(lambda state, ctx: ctx.step("model", model, cancellable=True)))
    assert (await thread.start())["status"] == "aborted"
    assert (await thread.proceed())["status"] == "done"
    assert calls == [1, 1]


async def test_an_at_most_once_step_that_an_abort_kept_from_starting_is_not_in_doubt():
    effects, first = Effects(), []

    class Store(InMemoryCheckpointer):
        async def write_journal(self, thread_id, entry):
            await super().write_journal(thread_id, entry)
            if not first:
                first.append(entry)
                thread.abort.set()

    thread = Thread(single(lambda state, ctx: ctx.step("s", effects.of(None), at_most_once=True)), Store())
    assert ((await thread.start())["status"], effects) == ("aborted", [])
    assert ((await thread.proceed())["status"], effects) == ("done", [None])


async def test_cancelling_the_caller_cancels_even_a_protected_step():
    reached, cancelled = asyncio.Event(), asyncio.Event()

    async def pay():
        reached.set()
        try:
            await forever()
        finally:
            cancelled.set()

    thread = Thread(single(lambda state, ctx: ctx.step("pay", pay)))
    await thread.crash(reached)
    await cancelled.wait()
    assert thread.events[-1]["type"] == "node_start"


@pytest.mark.parametrize("where", ["async", "plain", "step", "atomic"])
@pytest.mark.parametrize(
    ("raised", "kind"),
    [(asyncio.CancelledError, NodeExited), (SystemExit, NodeExited), (StopIteration, RuntimeError)],
)
async def test_a_node_that_exits_on_its_own_has_failed(raised, kind, where):
    def plain(*args):
        raise raised

    async def node(state, ctx):
        return plain() if where == "async" else await ctx.step("s", plain, atomic=where == "atomic")

    end = await Thread(single(plain if where == "plain" else node)).start()
    assert failure(end)[:2] == ("n", kind)


async def test_closing_a_stream_aborts_its_run():
    ended = []

    async def node(state, ctx):
        ctx.emit("first")
        try:
            await forever()
        finally:
            ended.append(1)

    stream = single(node).stream(view="custom")
    assert await anext(stream) == "first"
    await stream.aclose()
    assert ended == [1]
