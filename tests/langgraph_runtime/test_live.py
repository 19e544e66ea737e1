import httpx
import pytest

from tests.servers import Site, eventually, of_type, outcome, streamed


def approve_in_admin(url, row):
    with httpx.Client(base_url=url, trust_env=False, timeout=60) as browser:

        def post(path, **data):
            return browser.post(path, data={"csrfmiddlewaretoken": browser.cookies["csrftoken"], **data})

        browser.get("/admin/login/")
        post("/admin/login/", username="admin", password="admin")
        assert "ORD-42" in browser.get("/admin/mekik_django/interrupt/").text
        assert post(f"/admin/mekik_django/interrupt/{row}/answer/", _button="0").status_code == 302


@pytest.mark.slow
async def test_an_unmodified_agent_survives_sigkill_is_approved_from_the_admin_and_runs_its_tool_once(
    tmp_path,
):
    with Site(tmp_path, "tests.langgraph_runtime.asgi:application", MEKIK={"LEASE_SECONDS": 2}) as site:
        server = site.serve()
        async with server.tab() as first:
            frames = await first.say("Refund ORD-42")
        assert (streamed(frames), outcome(frames)) == ("I will ask first.", "interrupted")
        server.restart()
        assert not (tmp_path / "refunds").exists()

        [(row,)] = site.sql("SELECT id FROM mekik_django_interrupt")
        approve_in_admin(server.url, row)
        await eventually((tmp_path / "stuck").exists)
        server.restart()

        async with server.tab(again=first) as tab:
            frames = await tab.until(lambda frame: frame.get("done"))
    assert streamed(frames) == "I will ask first.It is refunded."
    assert [frame["data"]["status"] for frame in of_type(frames, "tool_call")] == ["running", "completed"]
    assert (tmp_path / "refunds").read_text() == "ORD-42\n"
