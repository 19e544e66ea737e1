import asyncio

import httpx
from django.core import checks

from mekik_django import MekikApp
from mekik_django.mcp import mcp_urls
from tests.doors.callers import Caller, replies, state
from tests.langgraph_runtime.support import refund_agent
from tests.servers import Site

ASKED, DONE = "I will look it up.\n\nIt can be refunded.", "The money is on its way."


async def test_an_agent_refunds_through_both_doors_under_uvicorn_and_a_crash_repeats_no_text(tmp_path):
    settings = {"ROOT_URLCONF": "tests.langgraph_runtime.urls", "MEKIK": {"LEASE_SECONDS": 2}}
    limits = httpx.Limits(max_keepalive_connections=0)
    with Site(tmp_path, "tests.langgraph_runtime.asgi:application", **settings) as site:
        server = site.serve("uvicorn")
        async with httpx.AsyncClient(timeout=90, trust_env=False, limits=limits) as http:
            caller = Caller(http, server.url, {})
            paused = await caller.talk("go")
            [pending] = paused["structuredContent"]["pending"]
            assert (paused["structuredContent"]["reply"], pending["payload"]["tool"]) == (ASKED, "refund")
            unclear = await caller.resume(paused, {pending["id"]: "maybe"})
            assert unclear["structuredContent"]["reply"].startswith("invalid_answer")
            assert (await caller.resume(paused, {pending["id"]: "Approve"}))["content"][0]["text"] == DONE

            task = await caller.send("go")
            assert (state(task), replies(task)) == ("input-required", [ASKED])
            (tmp_path / "stall").touch()
            await caller.send("approve", task=task, wait=False)
            async with asyncio.timeout(60):
                while len(replies(await caller.get(task))) < 2:
                    await asyncio.sleep(0.05)
            server.kill()
            (tmp_path / "stall").unlink()
            server.start()
            assert replies(await caller.until(task, "completed")) == [ASKED, DONE]
    assert (tmp_path / "refunds").read_text() == "refund\n" * 2


def test_two_graphs_with_the_default_name_fail_the_system_check(settings):
    class Urls:
        urlpatterns = [url for path in "ab" for url in mcp_urls(MekikApp(refund_agent()[0]), path=path)]

    settings.ROOT_URLCONF = Urls
    [error] = [found for found in checks.run_checks(tags=["mekik"]) if found.id == "mekik.E010"]
    assert "'LangGraph'" in error.msg and "name=" in error.hint
