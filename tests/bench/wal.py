"""How much PostgreSQL writes to its log for each turn of one conversation whose state keeps growing."""

from tests.bench.client import clients
from tests.bench.script import noise

#: What each turn adds to the state.
CHARACTERS = 700


async def _first_and_last_tenth(name, stack, sizes, target, take_turn):
    rows, turns = [], sizes.scale
    async with clients(target.url, 1) as [client]:
        for first in range(1, 10 * turns, turns):
            written, cpu = stack.wal_bytes(), target.cpu()[0]
            for _ in range(turns):
                await take_turn(client)
            kilobytes = (stack.wal_bytes() - written) / 1000 / turns
            milliseconds = (target.cpu()[0] - cpu) * 1000 / turns
            cost = f"{kilobytes:,.1f} kB of WAL and {milliseconds:.1f} ms of the server's CPU a turn"
            rows.append((f"{name}, turns {first:,} to {first + turns - 1:,}", cost))
    return rows[0], rows[-1]


async def on_ilmek(stack, sizes):
    def note(client):
        return client.turn(f"note {CHARACTERS}")

    with stack.ours("notes") as ours:
        for row in await _first_and_last_tenth("ilmek", stack, sizes, ours, note):
            yield row


async def on_langgraph(stack, sizes):
    def ask(client):
        return client.ask(noise(CHARACTERS // 2))  # The answer is as long as the question.

    with stack.agent_of("langgraph_script") as ours:
        for row in await _first_and_last_tenth("LangGraph", stack, sizes, ours, ask):
            yield row
