import asyncio

from mekik_django.ilmek import START, Graph, InMemoryCheckpointer, Proceed, Resume, Start, channel


def driver(node):
    graph = Graph("g").channel("out", channel.last_write(None)).node("n", node).edge(START, "n").compile()
    saver = InMemoryCheckpointer()
    return lambda order: graph.drive(order, thread_id="t", checkpointer=saver, on_event=lambda event: None)


async def test_a_branch_that_got_ahead_keeps_its_own_record():
    refunded, b_refunded, failures = [], asyncio.Event(), [ValueError("the bank is down")]

    async def refund(order):
        if order == "A" and failures:
            raise failures.pop()
        refunded.append(order)
        b_refunded.set()
        return f"refunded {order}"

    async def node(state, ctx):
        async def branch(order):
            await ctx.step("look_up", b_refunded.wait if order == "A" else lambda: None)
            return await ctx.step("refund", lambda: refund(order))

        return {"out": await asyncio.gather(branch("A"), branch("B"))}

    drive = driver(node)
    assert (await drive(Start({})))["status"] == "error"
    assert (await drive(Proceed()))["state"]["out"] == ["refunded A", "refunded B"]
    assert refunded == ["B", "A"]


async def test_a_branch_that_got_ahead_gets_its_own_answer():
    b_asked = asyncio.Event()

    async def node(state, ctx):
        async def branch(order):
            await ctx.step("look_up", b_asked.wait if order == "A" else lambda: None)
            b_asked.set()
            return await ctx.interrupt(order)

        return {"out": await asyncio.gather(branch("A"), branch("B"), return_exceptions=True)}

    drive = driver(node)
    pending = (await drive(Start({})))["pending"]
    assert [pause["payload"] for pause in pending] == ["B", "A"]
    end = await drive(Resume({pause["id"]: f"for {pause['payload']}" for pause in pending}))
    assert end["state"]["out"] == ["for A", "for B"]


async def test_a_node_that_does_not_branch_keeps_plain_ids():
    async def node(state, ctx):
        await asyncio.wait_for(ctx.step("look_up", lambda: None), 10)
        await ctx.step("look_up", lambda: None)
        await ctx.interrupt()

    assert [pause["id"] for pause in (await driver(node)(Start({})))["pending"]] == ["n:interrupt#0"]
