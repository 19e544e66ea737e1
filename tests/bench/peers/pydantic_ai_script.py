"""The Pydantic AI agent run alone. It streams, keeps its history in memory, and stores nothing."""

import asyncio

from pydantic_ai import Agent
from pydantic_ai.models.function import FunctionModel

from tests.bench.peers.orders import obey
from tests.bench.script import answer_to, check_answer


async def stream(messages, info):
    for token in answer_to(messages[-1].parts[-1].content):
        yield token


agent = Agent(FunctionModel(stream_function=stream), name="bench-pydantic-ai")


async def converse(question, turns):
    history = []
    for _ in range(turns):
        async with agent.run_stream(question, message_history=history) as run:
            tokens = [token async for token in run.stream_text(delta=True, debounce_by=None)]
        check_answer(question, "".join(tokens))
        history = run.all_messages()
    return turns


if __name__ == "__main__":
    asyncio.run(obey(converse))
