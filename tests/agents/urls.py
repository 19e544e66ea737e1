"""Our own doors, as the remote side."""

import asyncio

from django.contrib import admin
from django.urls import path

from demo_project.examples import refund
from mekik_django import MekikApp
from mekik_django.a2a import a2a_urls
from mekik_django.ilmek import START, Graph, channel
from mekik_django.mcp import mcp_urls


async def act(state, ctx):
    if state["input"] == "hang":
        await asyncio.Event().wait()
    raise ValueError("a secret")


faulty = MekikApp(
    Graph("faulty").channel("input", channel.last_write("")).node("act", act).edge(START, "act").compile()
)

urlpatterns = [
    path("admin/", admin.site.urls),
    *a2a_urls(refund.app, path="desk/a2a", card_path="desk/.well-known/agent-card.json"),
    *mcp_urls(refund.app, name="desk", path="desk/mcp"),
    *a2a_urls(faulty, path="faulty/a2a", card_path="faulty/.well-known/agent-card.json"),
    *mcp_urls(faulty, name="act", path="faulty/mcp"),
]
