"""A `create_agent` that knows nothing of this package, compiled before Django is set up."""

import os
import time
from pathlib import Path

from channels.routing import ProtocolTypeRouter
from django.core.asgi import get_asgi_application
from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware

from mekik_django.consumers import MekikConsumer
from mekik_django.testing import ScriptedChatModel

FOLDER = Path(os.environ["MEKIK_TEST_FOLDER"])


def refund(order: str) -> str:
    """Refund an order."""
    with (FOLDER / "refunds").open("a") as refunds:
        refunds.write(f"{order}\n")
    return "refunded"


def script(messages):
    if len(messages) == 1:
        return ["I will ask first.", ScriptedChatModel.call("refund", order="ORD-42")]
    if not (FOLDER / "stuck").exists():
        (FOLDER / "stuck").touch()
        time.sleep(60)
    return f"It is {messages[-1].text}."


agent = create_agent(
    ScriptedChatModel(script), [refund], middleware=[HumanInTheLoopMiddleware({"refund": True})]
)
application = ProtocolTypeRouter(
    {"websocket": MekikConsumer.as_asgi(graph=agent), "http": get_asgi_application()}
)
