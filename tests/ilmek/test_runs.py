import asyncio
import dataclasses
import threading
from decimal import Decimal

import pytest

from mekik_django.ilmek import (
    END,
    START,
    Checkpoint,
    Command,
    Graph,
    GraphChanged,
    InvalidUpdate,
    OrderRefused,
    Proceed,
    RecursionLimitError,
    Resume,
    Retry,
    Send,
    Start,
    Unstorable,
    channel,
)
from tests.ilmek.support import Thread, asks, failure, single, writes


async def test_the_events_of_a_run():
    async def node(state, ctx):
        ctx.emit_token("hi", {"k": ctx.meta["k"]})
        return {"out": [ctx.graph, ctx.node, ctx.thread_id, ctx.step_index, ctx.remaining_steps]}

    thread = Thread(single(node))
    end = await thread.drive(Start({"input": "x"}), meta={"k": 1})
    last, first = await thread.store.list("t")
    state = {"input": "x", "out": ["g", "n", "t", 0, 25], "log": []}
    expected = [
        {"type": "run_start"},
        {"type": "checkpoint", "id": first.id},
        {"type": "step_start", "step": 0, "tasks": ["n"]},
        {"type": "node_start", "node": "n", "taskId": f"t:{first.id}:n"},
        {"type": "custom", "payload": {"type": "token", "text": "hi", "meta": {"k": 1}}},
        {"type": "node_end", "node": "n", "update": {"out": state["out"]}},
        {"type": "state", "channels": state},
        {"type": "checkpoint", "id": last.id},
        {"type": "run_end", "status": "done", "state": state, "written": ["out"]},
    ]
    envelope = {"runId": end["runId"], "threadId": "t", "ns": []}
    assert thread.events == [{**e, **envelope, "seq": seq} for seq, e in enumerate(expected, 1)]
    assert last.parent_id == first.id


@pytest.mark.parametrize(
    ("view", "items"),
    [
        ("values", [{"input": None, "out": 1, "log": []}]),
        ("updates", [{"n": {"out": 1}}]),
        ("custom", ["note", {"type": "token", "text": "hi"}]),
        ("messages", [{"type": "token", "text": "hi"}]),
    ],
)
async def test_views(view, items):
    def node(state, ctx):
        ctx.emit("note")
        ctx.emit_token("hi")
        return {"out": 1}

    assert [item async for item in single(node).stream(view=view)] == items


async def test_a_stream_raises_the_runs_error():
    with pytest.raises(ZeroDivisionError):
        [item async for item in single(lambda state, ctx: 1 / 0).stream(view="values")]


async def test_plain_functions_run_off_the_loop_and_their_emits_arrive_on_it_in_order():
    seen, contexts, hops = [], [], []

    def node(state, ctx):
        contexts.append((ctx, threading.get_ident()))
        for n in range(500):
            ctx.emit(n)

    def run_sync(fn):
        hops.append(1)
        return asyncio.to_thread(fn)

    def on_event(event):
        if event["type"] == "custom":
            seen.append((event["payload"], threading.get_ident()))

    await Thread(single(node)).drive(Start(), on_event=on_event, run_sync=run_sync)
    [(ctx, worker)] = contexts
    ctx.emit("too late")
    assert seen == [(n, threading.get_ident()) for n in range(500)]
    assert worker != threading.get_ident() and hops == [1]


async def test_a_task_cannot_change_what_a_sibling_or_a_later_thread_sees():
    async def meddle(state, ctx):
        state["log"].append("meddled")

    async def look(state, ctx):
        return {"seen": state["log"]}

    graph = Graph("g").channel("log", channel.append()).channel("seen").node("a", meddle).node("b", look)
    graph = graph.edge(START, "a").edge(START, "b").compile()
    assert [(await graph.run()).state for _ in range(2)] == [{"log": [], "seen": []}] * 2


async def test_a_failure_outranks_a_pause_and_nothing_is_reduced():
    graph = Graph("g").channel("out").node("a", asks).node("b", lambda state, ctx: 1 / 0)
    graph.node("c", writes(out=1)).router(START, lambda state, ctx: ["a", "b", "c"])
    thread = Thread(graph.compile())
    assert failure(await thread.start()) == ("b", ZeroDivisionError, "division by zero")
    last = await thread.store.get("t")
    assert (last.pending, last.channels) == ((), {"out": None})


async def test_the_recursion_limit_counts_per_run():
    graph = Graph("g").channel("n", channel.reduce(lambda a, b: a + b, 0)).node("a", writes(n=1))
    thread = Thread(graph.edge(START, "a").edge("a", "a", when=lambda state, ctx: state["n"] % 25).compile())
    assert [(await thread.start())["state"]["n"] for _ in range(2)] == [25, 50]
    assert failure(await thread.drive(Start(), recursion_limit=24))[:2] == ("a", RecursionLimitError)
    assert (await thread.proceed())["state"]["n"] == 75


async def test_new_input_after_an_error_starts_afresh_with_new_task_ids():
    task_ids = []

    async def node(state, ctx):
        task_ids.append(ctx.task_id)
        return {"out": 1 / await ctx.step("read", lambda: state["input"])}

    thread = Thread(single(node))
    await thread.start(input=0)
    await thread.proceed()
    assert (await thread.start(input=2))["state"]["out"] == 0.5
    assert task_ids[0] == task_ids[1] != task_ids[2]
    assert await thread.store.read_journal("t", task_ids[0]) == {}


async def test_a_failed_entry_router_is_continued_with_its_own_input():
    routes = ["nowhere", "a"]
    graph = Graph("g").channel("input").channel("out").node("a", lambda state, ctx: {"out": state["input"]})
    thread = Thread(graph.router(START, lambda state, ctx: routes.pop(0)).compile())
    assert failure(await thread.start(input="mine"))[:2] == (START, InvalidUpdate)
    assert (await thread.proceed())["state"]["out"] == "mine"


async def test_answering_closes_the_pause_even_if_the_node_then_fails():
    divisors = [0, 1]

    async def node(state, ctx):
        return {"out": await ctx.interrupt() / divisors.pop(0)}

    thread = Thread(single(node))
    await thread.start()
    assert (await thread.answer(7))["status"] == "error"
    assert failure(await thread.drive(Resume({"n:interrupt#0": 8})))[1] is OrderRefused
    assert (await thread.proceed())["state"]["out"] == 7


async def test_a_refused_order_leaves_the_pause_open():
    thread = Thread(single(asks))
    assert failure(await thread.proceed())[1] is OrderRefused
    pending = (await thread.start())["pending"]
    assert failure(await thread.start())[1] is OrderRefused
    assert failure(await thread.drive(Resume({"n:interrupt#0": 1, "other": 2})))[1] is OrderRefused
    assert failure(await thread.answer(object()))[1] is Unstorable
    assert (await thread.proceed())["pending"] == pending
    assert [event["type"] for event in thread.events] == ["run_start", "interrupt", "run_end"]


async def test_written_spans_a_pause_but_not_a_turn():
    graph = Graph("g").channel("go").channel("early").channel("out").node("a", writes(early=1))
    graph.node("b", asks).edge(START, "a", when=lambda state, ctx: state["go"]).edge("a", "b")
    thread = Thread(graph.compile())
    await thread.start(go=True)
    end = await thread.answer(1)
    again = await thread.proceed()
    assert end["written"] == again["written"] == ["early", "out"] and again["state"] == end["state"]
    assert (await thread.start(go=False))["written"] == []


@pytest.mark.parametrize(
    ("result", "kind", "text"),
    [
        ({"nope": 1}, InvalidUpdate, "'nope'"),
        ("text", InvalidUpdate, "not str"),
        (Command(goto="nowhere"), InvalidUpdate, "'nowhere'"),
        ({"out": object()}, Unstorable, "channel 'out'"),
        (Command(goto=Send("n", object())), Unstorable, "sent to 'n'"),
    ],
)
async def test_a_bad_result_is_the_nodes_error(result, kind, text):
    node, raised, message = failure(await Thread(single(lambda state, ctx: result)).start())
    assert (node, raised) == ("n", kind) and text in message


async def test_retry_waits_longer_each_time_and_only_for_chosen_errors(monkeypatch):
    waits, errors = [], [OSError, OSError, OSError, KeyError, OSError]

    async def node(state, ctx):
        raise errors.pop(0)

    async def sleep(seconds):
        waits.append(seconds)

    monkeypatch.setattr(asyncio, "sleep", sleep)
    retry = Retry(9, backoff=1, factor=3, max_backoff=5, retry_on=lambda error: isinstance(error, OSError))
    assert failure(await Thread(single(node, retry=retry)).start())[1] is KeyError
    assert waits == [1, 3, 5]


@pytest.mark.parametrize("order", [Resume({"n:interrupt#0": 1}), Proceed()])
async def test_a_missing_node_ends_the_turn_by_name_and_the_thread_takes_new_input(order):
    thread = Thread(single(asks))
    await thread.start()
    graph = Graph("g").channel("input").channel("out").channel("log", channel.append())
    thread.graph = graph.node("m", writes(out=2)).edge(START, "m").compile()
    _, kind, message = failure(await thread.drive(order))
    assert kind is GraphChanged and "node 'n'" in message
    assert (await thread.store.get("t")).pending == ()
    assert (await thread.start())["state"] == {"input": None, "out": 2, "log": []}


async def test_a_channel_that_the_graph_lacks_is_hidden_from_it_and_stays_stored():
    thread = Thread(single(asks))
    await thread.start(log="kept")
    thread.graph = Graph("g").channel("input").channel("out").node("n", asks).edge(START, "n").compile()
    assert (await thread.answer(1))["state"] == {"input": None, "out": 1}
    await thread.start()
    assert (await thread.store.get("t")).channels["log"] == ["kept"]


async def test_a_channel_added_or_retyped_during_a_pause_is_usable():
    thread = Thread(single(asks))
    await thread.start(input="old")
    graph = Graph("g").channel("input", channel.append()).channel("out").channel("log", channel.merge())
    graph.channel("new", channel.last_write(5)).node("n", asks).node("m", writes(input="x", log={"a": 1}))
    thread.graph = graph.edge(START, "n").edge("n", "m").edge("m", END).compile()
    assert (await thread.answer(1))["state"] == {"input": ["old", "x"], "out": 1, "log": {"a": 1}, "new": 5}


async def test_an_older_checkpoint_forks_the_thread():
    thread = Thread(single(asks))
    asked = (await thread.start())["pending"][0]
    paused = await thread.store.get("t")
    await thread.answer("first")
    end = await thread.drive(Resume({asked["id"]: "second"}), checkpoint_id=paused.id)
    assert end["state"]["out"] == "second"
    assert (await thread.store.list("t"))[1].parent_id == paused.id
    assert next(e["taskId"] for e in thread.events if e["type"] == "node_start") != asked["taskId"]
    assert failure(await thread.drive(Proceed(), checkpoint_id="none"))[1] is OrderRefused
    await thread.store.delete_thread("t")
    assert await thread.store.list("t") == []


async def test_a_checkpoint_survives_as_ascii_text():
    awkward = {"$ilmek": ["\x00\ud800]", Decimal(1)]}
    graph = Graph("g").channel("input").node("n", lambda state, ctx: ctx.interrupt(state))
    thread = Thread(graph.router(START, lambda state, ctx: Send("n", state["input"])).compile())
    await thread.start(input=awkward)
    stored = await thread.store.get("t")
    assert stored.channels["input"] == stored.pending[0]["payload"] == awkward
    for checkpoint in (stored, dataclasses.replace(stored, pending=())):
        assert checkpoint.dumps().isascii() and Checkpoint.loads(checkpoint.dumps()) == checkpoint
