from tests.probes.support import APPROVED, add_order, approve_as_admin, pause, refunds, shown, traces
from tests.servers import outcome, streamed


async def test_langgraph_agent(site, server):
    add_order(site, "ORD-901", 500)
    add_order(site, "ORD-902", 500.01)
    async with server.tab("/ws/langgraph-agent/") as tab:
        assert "ORD-901" in streamed(await tab.say("Hello"))
        assert "There is no order ORD-999." in streamed(await tab.say("Where is ORD-999?"))
        assert shown(await tab.say("Where is ORD-901?"), "order-card")[0]["id"] == "ORD-901"
        frames = await tab.answer({pause(await tab.say("Refund it"))["id"]: {"approved": False}})
        assert (traces(frames), refunds(site, "ORD-901")) == ([], [])
        assert streamed(frames).startswith("Nothing was refunded.")
        frames = await tab.answer({pause(await tab.say("Refund it"))["id"]: APPROVED})
        assert traces(frames) == [("refund_order", "running"), ("refund_order", "completed")]
        assert streamed(frames) == "Done. I've refunded **500.00 EUR**."
        asked = pause(await tab.say("Refund ORD-902"))
        assert outcome(await tab.answer({asked["id"]: APPROVED})) == "forbidden"
        assert refunds(site, "ORD-902") == []
        approve_as_admin(site, "langgraph_agent", tab, asked, "300.50")
        assert streamed(await tab.until_end()) == "Done. I've refunded **300.50 EUR**."
    assert (refunds(site, "ORD-901"), refunds(site, "ORD-902")) == ([500], [300.5])
