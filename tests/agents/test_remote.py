"""The official MCP and A2A clients, against our own doors under daphne."""

from mekik_django.agents import Policy, Tool
from mekik_django.agents.a2a import a2a_agent
from mekik_django.agents.mcp import McpServer
from mekik_django.testing import AsyncChat, ScriptedChatModel
from tests.agents.fakes import ForeignAgent
from tests.agents.support import APPROVED, agent_app, call, states, told
from tests.probes.support import add_order, refunds
from tests.servers import free_port


def turns(site, door):
    return site.sql("SELECT COUNT(*) FROM mekik_django_turn WHERE door = ?", door)[0][0]


async def test_an_mcp_tool_is_called_once_under_its_policy(site, server):
    policies = {"shop__desk": Policy(approve=True)}
    shop = McpServer("shop", f"{server.url}/desk/mcp", only=["shop__desk"], policies=policies)
    model = ScriptedChatModel([call("shop__desk", message="Hello"), call("wait"), "ok"])
    before = turns(site, "mcp")
    async with AsyncChat(
        agent_app(model, [shop, Tool(lambda: 1, Policy(approve=True), name="wait")])
    ) as chat:
        assert (await chat.say("go")).pending[0].payload["tool"] == "shop__desk"
        await chat.answer(APPROVED)
        turn = await chat.answer(APPROVED)
    assert list(model.requests[0].tools) == ["shop__desk", "wait"]
    assert model.requests[0].tools["shop__desk"]["parameters"]["required"] == ["message"]
    assert told(model)[0].startswith("I can look up an order and refund it.")
    assert (states(turn)[0], turns(site, "mcp") - before) == (("shop__desk", "completed"), 1)


async def test_remote_failures_go_to_the_model(server):
    tools = [McpServer("m", f"{server.url}/faulty/mcp"), a2a_agent("a", f"{server.url}/faulty", "Fails.")]
    model = ScriptedChatModel([[call("m__act", message="fail"), call("a", message="fail")], "ok"])
    async with AsyncChat(agent_app(model, tools), timeout=30) as chat:
        turn = await chat.say("go")
    mcp_failed, a2a_failed = told(model)
    assert "something went wrong" in mcp_failed
    assert "a's task is failed" in a2a_failed
    assert (turn.status, states(turn)) == ("finished", [("m__act", "error"), ("a", "error")])


async def test_remote_calls_time_out(server):
    mcp = McpServer("m", f"{server.url}/faulty/mcp")

    def script():
        # Only now, so that a busy machine cannot make the listing time out.
        object.__setattr__(mcp, "timeout", 0.5)
        yield [call("m__act", message="hang"), call("a", message="hang")]
        yield "ok"

    model = ScriptedChatModel(script())
    tools = [mcp, a2a_agent("a", f"{server.url}/faulty", "Hangs.", timeout=0.5)]
    async with AsyncChat(agent_app(model, tools), timeout=30) as chat:
        await chat.say("go")
    assert ["did not answer within 0.5 s. It may have taken effect" in text for text in told(model)] == [
        True
    ] * 2


async def test_an_mcp_server_that_is_down_costs_only_its_tools():
    model = ScriptedChatModel(["ok"])
    async with AsyncChat(agent_app(model, [McpServer("crm", f"http://127.0.0.1:{free_port()}/mcp")])) as chat:
        assert (await chat.say("go")).reply == "ok"
    assert model.requests[0].messages[0].text == "The tools of crm cannot be reached at the moment."


async def test_a_policy_for_a_tool_that_the_server_lacks_fails_the_run(server, settings):
    settings.DEBUG = True
    shop = McpServer("shop", f"{server.url}/desk/mcp", policies={"desk": Policy(approve=True)})
    async with AsyncChat(agent_app(ScriptedChatModel([]), [shop])) as chat:
        assert "shop has no tool desk; it has shop__desk" in (await chat.say("go")).reply


async def test_a_remote_agents_question_becomes_a_pause_here(site, server):
    add_order(site, "ORD-951", 20)
    model = ScriptedChatModel([call("desk", message="Refund ORD-951"), "ok"])
    before = turns(site, "a2a")
    async with AsyncChat(agent_app(model, [a2a_agent("desk", f"{server.url}/desk", "Refunds.")])) as chat:
        [pending] = (await chat.say("go")).pending
        assert pending.payload == {"title": "Refund 20.00 EUR for ORD-951?", "agent": "desk"}
        assert refunds(site, "ORD-951") == []
        turn = await chat.answer(pending.data["actions"][0]["value"])
    assert "refunded **20.00 EUR**" in told(model)[0]
    assert (refunds(site, "ORD-951"), turns(site, "a2a") - before) == ([20], 2)
    assert states(turn) == [("desk", "completed")]


async def test_a_remote_agents_staff_decision_is_not_put_to_our_customer(site, server):
    add_order(site, "ORD-952", 900)
    model = ScriptedChatModel([call("desk", message="Refund ORD-952"), "ok"])
    async with AsyncChat(agent_app(model, [a2a_agent("desk", f"{server.url}/desk", "Refunds.")])) as chat:
        assert (await chat.say("go")).status == "finished"
    assert told(model)[0].startswith("desk has not finished")
    assert refunds(site, "ORD-952") == []


async def test_a_remote_agents_question_can_be_kept_for_our_staff(site, server):
    add_order(site, "ORD-953", 20)
    desk = a2a_agent("desk", f"{server.url}/desk", "Refunds.", permission="shop.approve_refund")
    async with AsyncChat(
        agent_app(ScriptedChatModel([call("desk", message="Refund ORD-953")]), [desk])
    ) as chat:
        await chat.say("go")
        assert (await chat.answer(APPROVED)).status == "forbidden"


async def test_another_agents_question_is_answered_in_text_and_its_work_is_awaited():
    def task(state, text):
        message = {"messageId": "m", "role": "ROLE_AGENT", "parts": [{"text": text}]}
        return {"id": "t1", "contextId": "c1", "status": {"state": f"TASK_STATE_{state}", "message": message}}

    model = ScriptedChatModel([call("travel", message="Book a train"), "ok"])
    with ForeignAgent() as agent:
        agent.script += [
            {"task": task("INPUT_REQUIRED", "To where?")},
            {"task": task("WORKING", "Booking")},
            {
                **task("COMPLETED", "Done"),
                "artifacts": [{"artifactId": "a", "parts": [{"data": {"seat": 42}}]}],
            },
        ]
        travel = a2a_agent("travel", agent.url, "Books.", headers={"Authorization": "Bearer test"})
        async with AsyncChat(agent_app(model, [travel])) as chat:
            [pending] = (await chat.say("go")).pending
            await chat.answer({"text": "Oslo"})
    assert (pending.payload["title"], pending.data["ui"]["component"]) == ("To where?", "genui-form")
    answer = agent.requests[1]["params"]["message"]
    assert (answer["taskId"], answer["parts"]) == ("t1", [{"text": "Oslo"}])
    assert (told(model), agent.headers["Authorization"]) == (['{"seat": 42}'], "Bearer test")
