"""One probe for each example, under its name."""

from tests.probes.support import APPROVED, add_order, approve_as_admin, pause, refunds, shown, traces
from tests.servers import bot_texts, of_type, outcome, streamed

LOOKUP = [("get_order", "running"), ("get_order", "completed")]
REFUND = [("refund_order", "running"), ("refund_order", "completed")]


async def test_refund(site, server):
    add_order(site, "ORD-101", 20)
    async with server.tab("/ws/refund/") as tab:
        asked = pause(await tab.say("Refund ORD-101"))
        for answer in (None, {"approved": "false"}, "Cancel"):
            await tab.answer({asked["id"]: answer})
            assert refunds(site, "ORD-101") == []
        frames = await tab.answer({pause(await tab.say("Refund ORD-101"))["id"]: APPROVED})
    assert traces(frames) == REFUND
    assert refunds(site, "ORD-101") == [20]


async def test_refund_of_an_order_that_another_conversation_has_just_refunded(site, server):
    add_order(site, "ORD-102", 20)
    async with server.tab("/ws/refund/") as quick, server.tab("/ws/refund/") as slow:
        asked = [pause(await tab.say("Refund ORD-102"))["id"] for tab in (quick, slow)]
        await quick.answer({asked[0]: APPROVED})
        frames = await slow.answer({asked[1]: APPROVED})
    assert (outcome(frames), bot_texts(frames)) == ("finished", ["ORD-102 has been refunded already."])
    assert refunds(site, "ORD-102") == [20]


async def test_storefront(server):
    async with server.tab("/ws/storefront/", tools=[{"name": "get_time_zone"}]) as tab:
        frames = await tab.say("Sales")
        assert [chart["type"] for chart in shown(frames, "genui-chart")] == ["bar", "line", "pie"]
        frames = await tab.say("Kettle care")
        assert [frame["data"]["name"] for frame in of_type(frames, "skill")] == ["kettle-care"]
        asked = pause(await tab.say("My time zone"))
        assert asked["data"]["tool"] == {"name": "get_time_zone"}
        frames = await tab.answer({asked["id"]: {"ok": True, "result": "Europe/Oslo"}})
    assert "**Europe/Oslo**" in streamed(frames)


async def test_server_components(server):
    async with server.tab("/ws/server-components/") as tab:
        frames = await tab.say("Track my kettle")
        assert [card["percent"] for card in shown(frames, "delivery-card")] == [25, 50, 75, 100, 100]
        assert (
            len({frame["chunk"]["id"] for frame in of_type(frames, "genui") if "props" in frame["chunk"]})
            == 1
        )
        frames = await tab.answer({pause(frames)["id"]: {"stars": 5}})
    assert shown(frames, "delivery-card")[-1]["rating"] == 5
    assert bot_texts(frames) == ["Thank you! We'll tell the courier."]


async def test_llm_agent(site, server):
    add_order(site, "ORD-401", 500)
    add_order(site, "ORD-402", 500.01)
    async with server.tab("/ws/llm-agent/") as tab:
        assert traces(await tab.say("Where is ORD-401?")) == LOOKUP
        asked = pause(await tab.say("Refund it"))
        assert asked["data"]["payload"]["params"] == {"order_id": "ORD-401", "amount": None}
        frames = await tab.answer({asked["id"]: APPROVED})
        assert streamed(frames) == "Done. I've refunded **500.00 EUR**."
        assert refunds(site, "ORD-401") == [500]

        asked = pause(await tab.say("Refund ORD-402"))
        assert outcome(await tab.answer({asked["id"]: APPROVED})) == "forbidden"
        assert refunds(site, "ORD-402") == []
        approve_as_admin(site, "llm_agent", tab, asked, "300.50")
        assert streamed(await tab.until_end()) == "Done. I've refunded **300.50 EUR**."
    assert refunds(site, "ORD-402") == [300.5]


async def test_sql_agent(server):
    async with server.tab("/ws/sql-agent/") as tab:
        frames = await tab.say("Delete all sales")
        assert traces(frames) == [("run_query", "running"), ("run_query", "error")]
        assert "not authorized" in streamed(frames)
        [table] = shown(await tab.say("Which products sell best?"), "data-table")
        mixers = sum(1 + day * day % 7 for day in range(4, 180, 5))
        assert table["columns"] == ["product", "revenue"]
        assert table["rows"][0] == ["Stand mixer", f"€{mixers * 649:,.2f}"]
        [table] = shown(await tab.say("Show every sale"), "data-table")
    assert (table["title"], len(table["rows"])) == ("All sales (first 50 rows)", 50)


async def test_weather_agent(server):
    async with server.tab("/ws/weather-agent/") as tab:
        frames = await tab.say("Weather in Berlin, Oslo and Atlantis")
    assert traces(frames)[:3] == [("find_city", "running")] * 3
    errors = [frame["data"]["error"] for frame in of_type(frames, "tool_call") if "error" in frame["data"]]
    assert errors == ["No place is called Atlantis.", "The weather service did not answer."]
    cards = [(card["city"], card["temperature"], card["condition"]) for card in shown(frames, "weather-card")]
    assert cards == [("Berlin", 14, "Overcast"), ("Oslo", -2, "Snow")]
    assert shown(frames, "genui-text") == [{"content": "This forecast is invented."}] * 2
    assert "Berlin, Germany: overcast, 14 °C." in streamed(frames)
    assert outcome(frames) == "finished"


async def test_concierge(site, server):
    add_order(site, "ORD-701", 20)
    async with server.tab("/ws/concierge/") as tab:
        assert len(shown(await tab.say("Sales by month"), "data-table")[0]["rows"]) == 6
        assert shown(await tab.say("Weather in Lisbon"), "weather-card")[0]["country"] == "Portugal"
        before = await tab.say("Refund ORD-701")
        after = await tab.answer({pause(before)["id"]: APPROVED})
    assert traces(after) == LOOKUP + REFUND
    assert [f["data"] for f in of_type(after, "tool_call")[:2]] == [
        f["data"] for f in of_type(before, "tool_call")
    ]
    assert refunds(site, "ORD-701") == [20]


async def test_routed_desk(site, server):
    add_order(site, "ORD-801", 20)
    async with server.tab("/ws/routed-desk/") as tab:
        assert len(shown(await tab.say("Sales by month"), "data-table")[0]["rows"]) == 6
        assert shown(await tab.say("Weather in Lisbon"), "weather-card")[0]["country"] == "Portugal"
        assert traces(await tab.say("Good morning")) == []
        before = await tab.say("Refund ORD-801")
        after = await tab.answer({pause(before)["id"]: APPROVED})
    assert traces(before)[:2] == LOOKUP
    assert traces(after) == REFUND
    assert bot_texts(after) == ["I've refunded **20.00 EUR** for ORD-801."]
    assert refunds(site, "ORD-801") == [20]
