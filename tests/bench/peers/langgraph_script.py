"""The LangGraph agent streamed in a script, with LangGraph's own PostgreSQL checkpointer at its defaults."""

import asyncio
import sys
import uuid

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessageChunk
from langchain_core.outputs import ChatGenerationChunk
from langgraph.graph import START, MessagesState, StateGraph

from tests.bench.peers.orders import obey
from tests.bench.script import answer_to, check_answer


class Model(BaseChatModel):
    """It only streams, and uses no thread."""

    _llm_type = "bench"

    def _generate(self, messages, stop=None, run_manager=None, **options):
        raise NotImplementedError("the benchmark streams every answer")

    async def _astream(self, messages, stop=None, run_manager=None, **options):
        for token in answer_to(messages[-1].content):
            yield ChatGenerationChunk(message=AIMessageChunk(token))


model = Model()


async def answer(state):
    return {"messages": [await model.ainvoke(state["messages"])]}


builder = StateGraph(MessagesState).add_node(answer).add_edge(START, "answer")
agent = builder.compile()


async def main(url):
    # The server imports the graph from this module, and needs no such package.
    from langgraph.checkpoint.postgres.aio import AsyncPostgresSaver

    async def converse(question, turns):
        config = {"configurable": {"thread_id": uuid.uuid4().hex}}
        for _ in range(turns):
            stream = graph.astream({"messages": [("user", question)]}, config, stream_mode="messages")
            check_answer(question, "".join([chunk.content async for chunk, _ in stream]))
        return turns

    async with AsyncPostgresSaver.from_conn_string(url) as saver:
        await saver.setup()
        graph = builder.compile(checkpointer=saver)
        await obey(converse)


if __name__ == "__main__":
    asyncio.run(main(sys.argv[1]))
