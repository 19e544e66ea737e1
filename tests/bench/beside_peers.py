"""Work per CPU-second, side by side with a peer. Each function returns our samples and the peer's."""

import asyncio
import tempfile
from functools import partial
from pathlib import Path

from tests.bench.client import clients
from tests.bench.rates import interleave, sample
from tests.install.conftest import install

QUESTION = "Where is my order now?"


async def on_new_conversations(target, sizes, work):
    """A sample in which each client does `work` once, so that every sample has the same histories."""

    async def together():
        return sum(await asyncio.gather(*map(work, crowd)))

    async with clients(target.url, sizes.clients) as crowd:
        return await sample(target, together)


async def agent_turns(stack, sizes, script):
    async def converse(client):
        for _ in range(sizes.agent_turns):
            await client.ask(QUESTION)
        return sizes.agent_turns

    with stack.agent_of(script) as ours:
        async with stack.peer(script) as peer:
            order = partial(peer.order, sizes.clients, question=QUESTION, turns=sizes.agent_turns)
            return await interleave(
                sizes, partial(on_new_conversations, ours, sizes, converse), partial(sample, peer, order)
            )


async def steps(stack, sizes):
    async def record(client):
        await client.turn(f"steps {sizes.steps}")
        return sizes.steps

    with tempfile.TemporaryDirectory(prefix="mekik-bench-") as folder, stack.ours() as ours:
        async with stack.peer("dbos_script", python=install(Path(folder), "dbos")) as peer:
            order = partial(peer.order, sizes.clients, steps=sizes.steps)
            return await interleave(
                sizes, partial(on_new_conversations, ours, sizes, record), partial(sample, peer, order)
            )


PEERS = {
    "langgraph": partial(agent_turns, script="langgraph_script"),
    "pydantic-ai": partial(agent_turns, script="pydantic_ai_script"),
    "steps": steps,
}
