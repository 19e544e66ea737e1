from datetime import timedelta

import pytest
from django.core.exceptions import ImproperlyConfigured
from langchain.agents import create_agent
from langchain_core.messages import AIMessage
from langchain_core.runnables import RunnableConfig
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import interrupt

from mekik_django.exceptions import Forbidden
from mekik_django.langgraph import ApprovalRule, with_approvals
from tests.internals import storage_of
from tests.langgraph_runtime.support import call, calling, chat_with, make_user, one_node, refund_agent

pytestmark = pytest.mark.usefixtures("workers")

STAFF = "shop.approve_refund"


@pytest.fixture(params=["batched", "per_call"])
def mode(request):
    return request.param


def edit(name="refund", **args):
    return {"type": "edit", "edited_action": {"name": name, "args": args}}


def by_amount(turn):
    return {pending.payload["args"]["amount"]: pending for pending in turn.pending}


async def test_each_call_gets_its_own_buttons_and_its_own_decision(mode):
    agent, refunded = refund_agent(5, 6, mode=mode)
    async with chat_with(agent) as chat:
        asked = by_amount(await chat.say("go"))
        assert asked[5].data == {
            "payload": {"title": "Tool execution requires approval", "tool": "refund", "args": {"amount": 5}},
            "actions": [
                {"label": "Approve", "value": {"approved": True}},
                {"label": "Reject", "value": {"approved": False}},
            ],
        }
        assert (await chat.say("never mind")).status == "interrupted"
        assert (await chat.answer({"approved": True}, to=asked[6])).status == "incomplete_resume"
        turn = await chat.answer({"approved": False, "message": "too much"}, to=asked[5])
    assert turn.reply == "User rejected the tool call for `refund` with reason: too much | refunded 6"
    assert refunded == [6]


@pytest.mark.parametrize(
    ("answer", "amounts"),
    [
        ("Approve", [5]),
        (True, [5]),
        ({"type": "approve"}, [5]),
        (edit(amount=3), [3]),
        ("Cancel", []),
        (False, []),
        ({"type": "reject"}, []),
        ({"type": "respond", "message": "Done by hand."}, []),
    ],
)
async def test_answers_are_translated(mode, answer, amounts):
    agent, refunded = refund_agent(5, mode=mode)
    async with chat_with(agent) as chat:
        await chat.say("go")
        assert ((await chat.answer(answer)).status, refunded) == ("finished", amounts)


async def test_an_agent_that_a_sync_node_invokes_pauses_and_resumes(mode):
    agent, refunded = refund_agent(5, mode=mode)
    async with chat_with(one_node(lambda state: agent.invoke(state))) as chat:
        await chat.say("go")
        assert ((await chat.answer(True)).reply, refunded) == ("refunded 5", [5])


async def test_a_bad_answer_is_refused_and_does_not_stick(mode):
    agent, refunded = refund_agent(5, mode=mode)
    bad = [None, 1, "yes", "", [], {}, {"approved": "false"}, {"approved": 1}, {"type": ["approve"]}]
    bad += [{"type": "approve", "approved": False}, {"type": "respond"}, {"type": "edit"}, edit("other")]
    async with chat_with(agent) as chat:
        await chat.say("go")
        assert [(await chat.answer(answer)).status for answer in bad] == ["invalid_answer"] * len(bad)
        assert refunded == []
        assert (await chat.answer("Approve")).reply == "refunded 5"


async def test_an_edit_is_held_to_the_schema_that_comes_with_the_pause():
    agent, refunded = refund_agent(5, mode="per_call")
    async with chat_with(agent) as chat:
        await chat.say("go")
        assert (await chat.answer(edit(amount="lots"))).status == "invalid_answer"
        assert ((await chat.answer(edit(amount=2))).status, refunded) == ("finished", [2])


async def test_only_allowed_decisions_are_offered_and_taken(mode):
    agent, refunded = refund_agent(5, mode=mode, review={"allowed_decisions": ["respond"]})
    async with chat_with(agent) as chat:
        (pending,) = (await chat.say("go")).pending
        assert ("actions" in pending.data, pending.data["ui"]["component"]) == (False, "genui-form")
        assert (await chat.answer("Approve")).status == "invalid_answer"
        assert ((await chat.answer({"message": "By cheque."})).reply, refunded) == ("By cheque.", [])


@pytest.mark.django_db(transaction=True)
async def test_a_permission_keeps_the_customer_from_deciding_or_editing_upwards(mode):
    agent, refunded = refund_agent(5, 900, mode=mode)
    rule = ApprovalRule(permission=lambda args: STAFF if args["amount"] > 500 else None)
    clerk = await make_user("clerk")
    manager = await make_user("manager", is_superuser=True)
    async with chat_with(with_approvals(one_node(agent), {"refund": rule})) as chat:
        asked = by_amount(await chat.say("go"))
        assert (await chat.answer("Approve", to=asked[900])).status == "forbidden"
        assert (await chat.answer(edit(amount=900), to=asked[5])).status == "invalid_answer"
        await chat.answer("Approve", to=asked[5])
        with pytest.raises(Forbidden):
            await chat.app.aanswer(chat.conversation_id, {asked[900].id: True}, clerk)
        await chat.app.aanswer(chat.conversation_id, {asked[900].id: True}, manager)
        assert (await chat.wait()).status == "finished"
    assert sorted(refunded) == [5, 900]


async def test_the_rules_of_an_agent_inside_a_tool_hold_beside_the_outer_agents(mode):
    inner, refunded = refund_agent(5, mode=mode)
    inner = with_approvals(inner, {"refund": ApprovalRule(permission=STAFF)})

    async def delegate(config: RunnableConfig) -> str:
        """Ask the refund agent."""
        return (await inner.ainvoke({"messages": ["go"]}, config))["messages"][-1].text

    outer = with_approvals(create_agent(calling(call("delegate")), [delegate]), {"*": ApprovalRule()})
    async with chat_with(outer) as chat:
        await chat.say("go")
        assert ((await chat.answer("Approve")).status, refunded) == ("forbidden", [])


async def test_a_deadline_rejects(mode, settings):
    settings.MEKIK = {"POLL_SECONDS": 0.02}
    agent, refunded = refund_agent(5, mode=mode)
    async with chat_with(with_approvals(agent, {"*": ApprovalRule(timeout=timedelta(0))})) as chat:
        await chat.say("go")
        assert "Nobody decided in time" in (await chat.wait()).reply
    assert refunded == []


def test_a_misspelt_rule_fails_at_once():
    agent, _ = refund_agent()
    with pytest.raises(ImproperlyConfigured, match="no tool 'refnud'"):
        with_approvals(agent, {"refnud": ApprovalRule(permission=STAFF)})
    with pytest.raises(ValueError, match=r"app_label\.codename"):
        ApprovalRule(permission="approve_refund")


async def test_a_payload_cannot_bring_its_own_rules():
    written_by_a_model = {"amount": 5, "$mekik": {"rules": {"timeout": 0, "default": True}, "event": "x"}}
    async with chat_with(one_node(lambda state: interrupt(written_by_a_model))) as chat:
        (pending,) = (await chat.say("go")).pending
    assert pending.data == {"payload": {"amount": 5}}
    assert storage_of(chat.app).conversations.pauses(chat.conversation_id)[0].rules.as_stored() == {}


async def test_parallel_interrupts_each_get_their_answer_even_none_and_false():
    def asks(name):
        return lambda state: {"messages": [("user", f"{name}={interrupt(name)}")]}

    graph = StateGraph(MessagesState).add_node("a", asks("a")).add_node("b", one_node(asks("b")))
    graph.add_node(
        "sum", lambda state: {"messages": [AIMessage(" ".join(m.text for m in state["messages"]))]}
    )
    graph.add_edge(START, "a").add_edge(START, "b").add_edge(["a", "b"], "sum")
    async with chat_with(graph.compile()) as chat:
        asked = {pending.payload: pending for pending in (await chat.say("go")).pending}
        await chat.answer(None, to=asked["a"])
        assert (await chat.answer(False, to=asked["b"])).reply == "go a=None b=False"


async def test_an_interrupts_response_schema_is_checked_first():
    def node(state):
        return {"messages": [AIMessage(str(interrupt("How many?", response_schema=int) + 1))]}

    async with chat_with(one_node(node)) as chat:
        assert (await chat.say("go")).pending[0].payload == {"title": "How many?"}
        assert (await chat.answer("many")).status == "invalid_answer"
        assert (await chat.answer(2)).reply == "3"


@pytest.mark.parametrize("nested", [False, True])
@pytest.mark.parametrize(
    ("answer", "status", "amounts"),
    [("Reject", "error", []), (edit(amount=3), "error", []), ("Approve", "finished", [5])],
)
async def test_only_an_approved_call_runs_once_the_middleware_no_longer_holds_it(
    mode, nested, answer, status, amounts
):
    holds = [True]
    review = {"allowed_decisions": ["approve", "edit", "reject"], "when": lambda request: holds[0]}
    agent, refunded = refund_agent(5, mode=mode, review=review)
    async with chat_with(one_node(agent) if nested else agent) as chat:
        assert (await chat.say("go")).status == "interrupted"
        holds[0] = False
        assert ((await chat.answer(answer)).status, refunded) == (status, amounts)


@pytest.mark.parametrize("answers", [("Approve", "Reject"), ("Reject", "Approve")])
async def test_one_of_two_equal_calls_can_be_approved(mode, answers):
    agent, refunded = refund_agent(5, 5, mode=mode)
    async with chat_with(agent) as chat:
        for pending, answer in zip((await chat.say("go")).pending, answers, strict=True):
            turn = await chat.answer(answer, to=pending)
    assert (turn.status, refunded) == ("finished", [5])
