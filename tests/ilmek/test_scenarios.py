"""The eleven scenarios that every port of ilmek must show."""

import asyncio

import pytest

from mekik_django.ilmek import (
    END,
    START,
    Command,
    Graph,
    JournalMismatch,
    OrderRefused,
    Retry,
    Send,
    channel,
    from_document,
    to_document,
)
from tests.ilmek.support import Effects, Thread, asks, failure, forever, single, writes


async def test_1_a_step_runs_once_across_a_pause():
    effects = Effects()

    async def node(state, ctx):
        return {"out": [await ctx.step("look", effects.of("order")), await ctx.interrupt({"ok": "?"})]}

    thread = Thread(single(node))
    end = await thread.start()
    task_id = f"t:{(await thread.store.list('t'))[-1].id}:n"
    assert end["pending"] == [
        {"id": "n:interrupt#0", "taskId": task_id, "node": "n", "key": "interrupt#0", "payload": {"ok": "?"}}
    ]
    assert (await thread.answer("yes"))["state"]["out"] == ["order", "yes"]
    assert effects == ["order"]
    assert await thread.store.read_journal("t", task_id) == {}


async def test_2_two_pauses_in_one_node():
    async def node(state, ctx):
        return {"out": [await ctx.interrupt(1, key="first"), await ctx.interrupt(2, key="second")]}

    thread = Thread(single(node))
    assert [p["id"] for p in (await thread.start())["pending"]] == ["n:first#0"]
    assert [p["id"] for p in (await thread.answer(None))["pending"]] == ["n:second#0"]
    assert (await thread.answer(False))["state"]["out"] == [None, False]


async def test_3_a_pause_in_a_loop():
    async def node(state, ctx):
        return {"out": [await ctx.interrupt(n) for n in range(3)]}

    thread = Thread(single(node))
    end = await thread.start()
    for n in range(3):
        assert [(p["id"], p["payload"]) for p in end["pending"]] == [(f"n:interrupt#{n}", n)]
        end = await thread.answer(n * 10)
    assert end["state"]["out"] == [0, 10, 20]


async def test_4_updates_are_reduced_in_declared_order():
    fast_done = asyncio.Event()

    async def slow(state, ctx):
        await fast_done.wait()
        return {"log": "slow"}

    async def fast(state, ctx):
        fast_done.set()
        return {"log": "fast"}

    graph = Graph("g").channel("log", channel.append()).node("slow", slow).node("fast", fast)
    result = await graph.edge(START, "fast").edge(START, "slow").compile().run()
    assert result.state == {"log": ["slow", "fast"]}


async def test_5_a_crash_repeats_no_recorded_step():
    effects, reached = Effects(), asyncio.Event()

    async def node(state, ctx):
        await ctx.step("one", effects.of(1))
        if not reached.is_set():
            reached.set()
            await forever()
        return {"out": await ctx.step("two", effects.of(2))}

    thread = Thread(single(node))
    await thread.crash(reached)
    assert (await thread.proceed())["state"]["out"] == 2
    assert effects == [1, 2]


async def test_6_a_document_makes_the_round_trip():
    document = {
        "name": "doc",
        "channels": {"n": {"reducer": "last_write"}, "log": {"reducer": "append"}},
        "nodes": [{"id": "big", "type": "say", "config": {"log": "big"}}, {"id": "small", "type": "say"}],
        "edges": [
            {"from": START, "to": "big", "when": {"channel": "n", "gt": 9}},
            {"from": START, "to": "small"},
            {"from": "big", "to": END},
        ],
    }
    graph = from_document(document, {"say": lambda config: writes(**config)}).compile()
    assert to_document(graph) == document
    assert (await graph.run({"n": 10})).state["log"] == ["big"]
    assert (await graph.run({"n": 9})).state["log"] == []


async def test_7_strict_mode_names_a_vanished_key():
    async def outcome(strict):
        effects = Effects()

        async def node(state, ctx):
            if not effects:
                await ctx.step("charge", effects.of(1))
            await ctx.interrupt()

        thread = Thread(single(node, strict=strict))
        await thread.start()
        return await thread.answer(1)

    node, kind, message = failure(await outcome(strict=True))
    assert (node, kind) == ("n", JournalMismatch) and "'charge#0'" in message
    assert (await outcome(strict=False))["status"] == "done"


async def test_8_parallel_pauses_get_their_own_answers():
    graph = Graph("g").channel("out", channel.append()).node("a", asks).node("b", asks)
    thread = Thread(graph.edge(START, "a").edge(START, "b").compile())
    where = {"thread_id": "t", "checkpointer": thread.store}
    await thread.start()
    with pytest.raises(OrderRefused, match="2 interrupts are open"):
        await thread.graph.resume("yes", **where)
    with pytest.raises(OrderRefused, match="b:interrupt#0"):
        await thread.graph.resume(answers={"a:interrupt#0": "A"}, **where)
    result = await thread.graph.resume(answers={"b:interrupt#0": "B", "a:interrupt#0": "A"}, **where)
    assert result.state == {"out": ["A", "B"]}


async def test_9_sends_fan_out():
    graph = (
        Graph("g")
        .channel("log", channel.append())
        .node("double", lambda state, ctx: {"log": state * 2})
        .node("sum", lambda state, ctx: {"log": sum(state["log"])})
        .router(START, lambda state, ctx: [Send("double", n) for n in range(12)])
        .edge("double", "sum")
    )
    thread = Thread(graph.compile())
    assert (await thread.start())["state"]["log"] == [*range(0, 24, 2), 132]
    planned = [event["tasks"] for event in thread.events if event["type"] == "step_start"]
    assert planned == [[f"double#{n}" for n in range(12)], ["sum"]]


@pytest.mark.parametrize(
    ("goto", "log"),
    [("c", "ac"), (END, "a"), ([], "a"), (["c", "b"], "abc"), (Send("c", None), "ac"), (None, "ab")],
)
async def test_10_goto_beats_edges(goto, log):
    graph = (
        Graph("g")
        .channel("log", channel.append())
        .node("a", lambda state, ctx: Command(update={"log": "a"}, goto=goto))
        .node("b", writes(log="b"))
        .node("c", writes(log="c"))
        .edge(START, "a")
        .edge("a", "b")
    )
    assert (await graph.compile().run()).state["log"] == list(log)


async def test_11_a_retry_repeats_no_recorded_step():
    effects, counts = Effects(), []

    async def node(state, ctx):
        counts.append(ctx.count("pass"))
        await ctx.step("charge", effects.of(1))
        if len(counts) < 3:
            raise OSError("flaky")

    thread = Thread(single(node, retry=Retry(max_attempts=3, backoff=0)))
    assert (await thread.start())["status"] == "done"
    assert (effects, counts) == ([1], [0, 0, 0])
    retries = [(e["attempt"], e["error"]) for e in thread.events if e["type"] == "node_retry"]
    assert retries == [(1, "flaky"), (2, "flaky")]
