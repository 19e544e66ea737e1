"""An agent behind the A2A and MCP doors. Its last sentence stalls while the file `stall` exists."""

import asyncio
import os
from pathlib import Path

from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware
from langchain_core.callbacks import AsyncCallbackHandler

from mekik_django import MekikApp
from mekik_django.a2a import a2a_urls
from mekik_django.mcp import mcp_urls
from mekik_django.testing import ScriptedChatModel

FOLDER = Path(os.environ["MEKIK_TEST_FOLDER"])
call = ScriptedChatModel.call


def look_up() -> str:
    """Find the order."""
    return "found"


def refund() -> str:
    """Refund the order."""
    with (FOLDER / "refunds").open("a") as refunds:
        refunds.write("refund\n")
    return "refunded"


def script(messages):
    return {
        "go": ["I will look it up.", call("look_up")],
        "found": ["It can be refunded.", call("refund")],
        "refunded": "The money is on its way.",
    }[messages[-1].text]


class Stall(AsyncCallbackHandler):
    async def on_llm_new_token(self, token, **details):
        if "its" in token and (FOLDER / "stall").exists():
            await asyncio.Event().wait()


model = ScriptedChatModel(script)
model.callbacks = [Stall()]
app = MekikApp(
    create_agent(model, [look_up, refund], middleware=[HumanInTheLoopMiddleware({"refund": True})]),
    name="doors",
)
urlpatterns = a2a_urls(app) + mcp_urls(app, name="desk")
