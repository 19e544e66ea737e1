from tests.probes.support import APPROVED, add_order, approve_as_admin, pause, refunds, shown
from tests.servers import outcome, streamed


async def test_pydantic_agent(site, server):
    add_order(site, "ORD-911", 500)
    add_order(site, "ORD-912", 500.01)
    async with server.tab("/ws/pydantic-agent/") as tab:
        assert "ORD-" in streamed(await tab.say("Hello"))
        assert "There is no order ORD-999." in streamed(await tab.say("Where is ORD-999?"))
        assert shown(await tab.say("Where is ORD-911?"), "order-card")[0]["id"] == "ORD-911"
        frames = await tab.answer({pause(await tab.say("Refund it"))["id"]: {"approved": False}})
        assert (streamed(frames), refunds(site, "ORD-911")) == (
            "Nothing was refunded. It was not approved.",
            [],
        )
        frames = await tab.answer({pause(await tab.say("Refund it"))["id"]: APPROVED})
        assert streamed(frames) == "Done. I've refunded **500.00 EUR**."
        asked = pause(await tab.say("Refund ORD-912"))
        assert outcome(await tab.answer({asked["id"]: APPROVED})) == "forbidden"
        approve_as_admin(site, "pydantic_agent", tab, asked, "300.50")
        assert streamed(await tab.until_end()) == "Done. I've refunded **300.50 EUR**."
    assert (refunds(site, "ORD-911"), refunds(site, "ORD-912")) == ([500], [300.5])
