"""The manual's desks on a real server, which is killed while their refunds wait for staff."""

from tests.frameworks.support import APPROVED, Fickle
from tests.langgraph_runtime.test_live import approve_in_admin
from tests.servers import Site, of_type, outcome, streamed

DESKS = ["a-function", "pydantic-ai", "the-openai-agents-sdk", "langgraph"]


async def test_approval_after_a_kill_refunds_once_the_amount_that_was_shown(tmp_path):
    with Fickle() as provider:
        env = {
            "OPENAI_BASE_URL": provider.url,
            "OPENAI_API_KEY": "not-a-key",
            "OPENAI_AGENTS_DISABLE_TRACING": "1",
        }
        with Site(tmp_path, "tests.frameworks.asgi:application", env) as site:
            server, paused = site.serve(), []
            for desk in DESKS:
                async with server.tab(f"/{desk}/") as tab:
                    [pause] = of_type(await tab.say("Refund ORD-42"), "interrupt")
                    assert outcome(await tab.answer({pause["id"]: APPROVED})) == "forbidden"
                paused.append((desk, tab, pause["data"]["payload"]))
            server.restart()
            paid = []
            for row, (desk, first, payload) in enumerate(paused, 1):
                async with server.tab(f"/{desk}/", again=first) as tab:
                    await tab.until_seq(tab.welcome["watermark"])
                    approve_in_admin(server.url, row)
                    frames = await tab.until_end()
                assert (outcome(frames), streamed(frames)) == ("finished", "It is refunded.")
                paid.append((float((payload.get("params") or payload["args"])["amount"]),))
                assert site.sql("SELECT amount FROM shop_refund ORDER BY id") == paid
    assert (paid, len(provider.requests), provider.rejected) == ([(40,), (41,), (42,), (43,)], 8, [])
