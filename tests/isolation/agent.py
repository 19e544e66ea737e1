"""A LangGraph agent that calls the tool which the message names. LangGraph takes seconds to import."""

from langchain.agents import create_agent

from mekik_django.testing import ScriptedChatModel


def script(messages):
    verb, _, name = messages[-1].text.partition(" ")
    return ScriptedChatModel.call(verb, name=name) if messages[-1].type == "human" else "agent done"


def agent(blocking):
    def block(name: str) -> None:
        """Block a thread."""
        blocking(name)

    async def look(name: str) -> str:
        """Return at once."""
        return "seen"

    return create_agent(ScriptedChatModel(script, record=False), [block, look])
