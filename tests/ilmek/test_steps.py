import asyncio
import re
from decimal import Decimal

import pytest

from mekik_django.ilmek import (
    InMemoryCheckpointer,
    InvalidStep,
    Retry,
    StepInDoubt,
    Unstorable,
    idempotency_key,
)
from tests.ilmek.support import Effects, Thread, asks, failure, forever, single

AT_ONCE = Retry(backoff=0)


@pytest.mark.parametrize("mode", [{}, {"atomic": True}, {"at_most_once": True}, {"cancellable": True}])
async def test_both_passes_see_the_stored_form_of_a_value(mode):
    seen, effects = [], Effects()

    async def node(state, ctx):
        seen.append(await ctx.step("s", effects.of((Decimal("1.10"), "a\nb")), **mode))
        await ctx.interrupt()

    thread = Thread(single(node))
    await thread.start()
    await thread.answer(1)
    assert seen == [[Decimal("1.10"), "a\nb"]] * 2
    assert len(effects) == 1


async def test_an_idempotency_key_survives_a_retry_and_a_continuation_but_not_the_turn():
    keys = []

    def flaky():
        keys.append(idempotency_key())
        if len(keys) < 3:
            raise OSError

    async def node(state, ctx):
        await ctx.step("s", flaky)
        await ctx.step("s", flaky, atomic=True)

    thread = Thread(single(node, retry=Retry(2, backoff=0)))
    assert failure(await thread.start()) == ("n", OSError, "OSError")
    await thread.proceed()
    await thread.start()
    assert keys[0] == keys[1] == keys[2] and re.fullmatch("[0-9a-f]{64}", keys[0])
    assert len(set(keys)) == 4
    with pytest.raises(InvalidStep, match="only inside a step"):
        idempotency_key()


@pytest.mark.parametrize("ending", ["crash", "raise"])
async def test_at_most_once_is_in_doubt_after_an_attempt_without_a_result(ending):
    calls, reached = [], asyncio.Event()

    async def pay():
        calls.append(1)
        reached.set()
        if ending == "raise":
            raise TimeoutError
        await forever()

    thread = Thread(single(lambda state, ctx: ctx.step("pay", pay, at_most_once=True)))
    if ending == "crash":
        await thread.crash(reached)
    else:
        assert failure(await thread.start())[1] is TimeoutError
    _, kind, message = failure(await thread.proceed())
    assert kind is StepInDoubt and "'pay#0'" in message
    assert calls == [1]


async def test_an_unstorable_result_is_named_and_its_effect_does_not_repeat():
    effects = Effects()
    thread = Thread(single(lambda state, ctx: ctx.step("pay", effects.of([object()])), retry=AT_ONCE))
    first = failure(await thread.start())
    assert first[1] is Unstorable and "'pay#0'" in first[2] and "type object" in first[2]
    assert failure(await thread.proceed()) == first
    assert len(effects) == 1


async def test_an_unstorable_atomic_result_is_raised_inside_the_transaction():
    rolled_back = []

    class Store(InMemoryCheckpointer):
        async def atomically(self, thread_id, work):
            try:
                return await super().atomically(thread_id, work)
            except Unstorable:
                rolled_back.append(1)
                raise

    thread = Thread(single(lambda state, ctx: ctx.step("pay", object, atomic=True)), Store())
    assert failure(await thread.start())[1] is Unstorable
    await thread.proceed()
    assert rolled_back == [1, 1]


async def test_an_error_in_an_atomic_step_is_the_nodes_to_catch():
    async def node(state, ctx):
        try:
            await ctx.step("s", lambda: 1 / 0, atomic=True)
        except ZeroDivisionError:
            return {"out": "caught"}

    assert (await single(node).run()).state["out"] == "caught"


@pytest.mark.parametrize(
    ("node", "text"),
    [
        (lambda state, ctx: ctx.step("s", forever, atomic=True), "plain `def`"),
        (lambda state, ctx: ctx.step("s", lambda: forever(), atomic=True), "plain `def`"),
        (lambda state, ctx: ctx.step("s", ctx.interrupt, at_most_once=True), "ask before the step"),
        (lambda state, ctx: ctx.step("s", 42), "needs a function"),
        (lambda state, ctx: asyncio.run(ctx.step("s", int)), "another event loop"),
    ],
)
async def test_a_step_that_could_not_keep_its_promise_is_refused(node, text):
    _, kind, message = failure(await Thread(single(node)).start())
    assert kind is InvalidStep and text in message


async def test_an_interrupt_needs_a_checkpointer():
    with pytest.raises(InvalidStep, match="needs a checkpointer"):
        await single(asks).run()


async def test_a_recorded_step_skips_its_inner_steps_and_shifts_no_key_or_count():
    effects, counts = Effects(), []

    async def node(state, ctx):
        async def outer():
            ctx.count("tool")
            return [await ctx.step("x", effects.of("inner")), await ctx.interrupt()]

        nested = await ctx.step("outer", outer)
        counts.append(ctx.count("tool"))
        plain = await ctx.step("x", effects.of("plain"))
        lookalike = await ctx.step("outer#0/x", effects.of("lookalike"))
        return {"out": [nested, plain, lookalike, await ctx.interrupt()]}

    thread = Thread(single(node))
    assert (await thread.start())["pending"][0]["id"] == "n:outer#0/interrupt#0"
    assert (await thread.answer("A"))["pending"][0]["id"] == "n:interrupt#0"
    assert (await thread.answer("B"))["state"]["out"] == [["inner", "A"], "plain", "lookalike", "B"]
    assert (effects, counts) == (["inner", "plain", "lookalike"], [1, 1])


async def in_task_group(*coroutines):
    async with asyncio.TaskGroup() as group:
        tasks = [group.create_task(coroutine) for coroutine in coroutines]
    return [task.result() for task in tasks]


async def gathering_errors(*coroutines):
    return await asyncio.gather(*coroutines, return_exceptions=True)


@pytest.mark.parametrize("together", [asyncio.gather, gathering_errors, in_task_group])
async def test_concurrent_pauses_wait_for_the_step_beside_them(together):
    calls = []

    async def slow():
        calls.append(1)
        await asyncio.sleep(0.01)
        return "slow"

    async def node(state, ctx):
        return {"out": await together(ctx.step("s", slow), ctx.interrupt("a"), ctx.interrupt("b"))}

    thread = Thread(single(node))
    assert [p["payload"] for p in (await thread.start())["pending"]] == ["a", "b"]
    assert (await thread.answer("A", "B"))["state"]["out"] == ["slow", "A", "B"]
    assert calls == [1]


async def test_an_error_in_a_task_group_outranks_its_pause():
    async def fail():
        raise KeyError("k")

    thread = Thread(single(lambda state, ctx: in_task_group(ctx.interrupt(), fail())))
    assert failure(await thread.start())[1] is KeyError


async def test_a_timeout_leaves_the_step_running_and_a_retry_finds_it_recorded():
    calls, gave_up = [], asyncio.Event()

    async def slow():
        calls.append(1)
        await gave_up.wait()
        return "paid"

    async def node(state, ctx):
        try:
            async with asyncio.timeout(0.01):
                return {"out": await ctx.step("pay", slow)}
        finally:
            gave_up.set()

    assert (await single(node, retry=AT_ONCE).run()).state["out"] == "paid"
    assert calls == [1]


@pytest.mark.parametrize(
    ("method", "runs"), [("before_step", 0), ("write_journal", 1), ("atomically", 0), ("put", 0), ("get", 0)]
)
async def test_an_error_of_the_checkpointer_cannot_be_caught_or_retried(method, runs):
    effects, store = Effects(), InMemoryCheckpointer()

    async def broken(*args, **kwargs):
        raise ConnectionError("lease lost")

    async def node(state, ctx):
        for _ in range(2):
            await gathering_errors(ctx.step("s", effects.of(1), atomic=method == "atomically"))
        raise OSError

    setattr(store, method, broken)
    end = await Thread(single(node, retry=AT_ONCE), store).start()
    assert failure(end) == ("g", ConnectionError, "lease lost")
    assert len(effects) == runs


async def test_before_step_follows_earlier_emits_and_is_not_called_on_replay():
    order = Effects()

    class Store(InMemoryCheckpointer):
        async def before_step(self, thread_id):
            order.append(list(thread.emitted))

    async def node(state, ctx):
        ctx.emit("running")
        await ctx.step("s", order.of("effect"))
        await ctx.interrupt()

    thread = Thread(single(node), Store())
    await thread.start()
    await thread.answer(1)
    assert order == [["running"], "effect"]
