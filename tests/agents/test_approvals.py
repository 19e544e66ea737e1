"""One `Approval` means the same in the agent loop and in a LangGraph agent."""

import asyncio
from decimal import Decimal
from typing import Annotated

import pytest
from django import forms
from django.contrib.auth.models import User
from django.core.exceptions import ImproperlyConfigured
from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware
from pydantic import Field

from mekik_django import MekikApp, agents, langgraph, mekik
from mekik_django.agents import Policy, Tool
from mekik_django.approvals import Approval, with_approvals
from mekik_django.exceptions import InvalidAnswer
from mekik_django.testing import Chat
from tests.agents.support import agent_app, call, node_app
from tests.desk.pages import answer
from tests.langgraph_runtime.support import calling

STAFF = "shop.approve_refund"


class AmountForm(forms.Form):
    amount = forms.DecimalField(max_value=5000)


class MisnamedForm(forms.Form):
    sum = forms.DecimalField()


@pytest.fixture
def refunded():
    return []


@pytest.fixture(params=["agent loop", "batched", "per_call"])
def desk(request, refunded):
    """A chat with a model that asks to refund 60, and then says what it was told."""

    def refund(order: str, amount: Annotated[Decimal, Field(gt=0)]) -> str:
        """Refund an amount."""
        refunded.append((order, amount))
        return f"refunded {amount}"

    def desk(rule):
        model = calling(call("refund", order="ORD-1", amount=60))
        if request.param == "agent loop":
            return Chat(agent_app(model, [Tool(refund, Policy(approve=rule))], app={"orm": True}))
        middleware = HumanInTheLoopMiddleware({"refund": True}, interrupt_mode=request.param)
        agent = create_agent(model, [refund], middleware=[middleware], name="agent")
        return Chat(MekikApp(with_approvals(agent, {"refund": rule})))

    return desk


@pytest.fixture
def bosses():
    return [User.objects.create_superuser(name) for name in ("amy", "bob")]


def vote(chat, user, approved=True, **more):
    return chat.app.answer(chat.conversation_id, {chat.pending[0].id: {"approved": approved, **more}}, user)


def test_the_released_names_are_the_same_class():
    assert agents.Approval is langgraph.ApprovalRule is Approval
    assert langgraph.with_approvals is with_approvals


def test_two_approvers_agree_on_a_lower_amount(desk, refunded, bosses):
    with desk(Approval(title="Refund?", permission=STAFF, quorum=2, form=AmountForm)) as chat:
        assert chat.say("go").pending[0].payload["title"] == "Refund?"
        with pytest.raises(InvalidAnswer):
            vote(chat, bosses[0], data={"amount": 5001})
        assert vote(chat, bosses[0]) is False
        assert vote(chat, bosses[1], data={"amount": "40.50"}) is False
        assert vote(chat, bosses[0], data={"amount": "40.50"}) is True
        assert "refunded 40.5" in chat.wait().reply
    assert refunded == [("ORD-1", Decimal("40.50"))]


def test_an_amount_is_edited_in_the_admin(desk, refunded, admin_client):
    with desk(Approval(permission=STAFF, form=AmountForm)) as chat:
        chat.say("go")
        assert 'name="amount" value="60"' in admin_client.get("/admin/mekik_django/interrupt/").text
        answer(admin_client, _button=0, amount="25")
        chat.wait()
    assert refunded == [("ORD-1", 25)]


def test_the_tools_own_validation_still_runs_on_an_edit(desk, refunded):
    with desk(Approval(form=AmountForm)) as chat:
        chat.say("go")
        turn = chat.answer({"approved": True, "data": {"amount": -5}})
    assert refunded == []
    # LangGraph's pause brings the tool's schema only in its per-call mode, and then the answer is refused.
    assert turn.status == "invalid_answer" or "greater than 0" in turn.reply


def test_only_the_forms_fields_can_be_edited(desk, refunded):
    with desk(Approval(form=AmountForm)) as chat:
        chat.say("go")
        around = {
            "type": "edit",
            "edited_action": {"name": "refund", "args": {"order": "ORD-2", "amount": 9e9}},
        }
        for bad in {"approved": True, "data": {"order": "ORD-2"}}, around:
            assert chat.answer(bad).status == "invalid_answer"
        chat.answer(True)
    assert refunded == [("ORD-1", 60)]


@pytest.mark.parametrize("edit", [{"data": {"amount": 5}}, {"amount": 5}], ids=str)
def test_an_edit_without_a_form_is_refused_and_does_not_approve_the_call_as_it_was(desk, refunded, edit):
    with desk(Approval()) as chat:
        chat.say("go")
        assert (chat.answer({"approved": True, **edit}).status, refunded) == ("invalid_answer", [])
        chat.answer({"approved": True, "reason": "Fine", "source": "phone"})
    assert refunded == [("ORD-1", 60)]


def test_a_rule_that_raises_for_the_edited_arguments_declines_the_call(desk, refunded):
    def rule(amount):
        if Decimal(amount) > 60:
            raise mekik.UserError("That is more than was paid.")
        return Approval(form=AmountForm)

    with desk(rule) as chat:
        chat.say("go")
        turn = chat.answer({"approved": True, "data": {"amount": 61}})
    assert (turn.status, "more than was paid" in turn.reply, refunded) == ("finished", True, [])


@pytest.mark.parametrize("given", [{"approved": False}, {"type": "reject"}], ids=str)
def test_a_reason_of_staff_is_in_no_frame_whatever_the_buttons(desk, bosses, given):
    with desk(Approval(permission=STAFF, actions=["Approve", "Reject"])) as chat:
        [pause] = chat.say("go").pending
        chat.app.answer(chat.conversation_id, {pause.id: {**given, "reason": "fraud"}}, bosses[0])
        chat.wait()
    assert "fraud" not in str(chat.frames)


@pytest.mark.parametrize(("amount", "runs"), [(90, True), (900, False)])
def test_an_edit_cannot_pass_the_limit_of_whoever_made_it(desk, refunded, amount, runs):
    def rule(amount):
        return Approval(permission=STAFF if Decimal(amount) > 500 else None, form=AmountForm)

    with desk(rule) as chat:
        chat.say("go")
        turn = chat.answer({"approved": True, "data": {"amount": amount}})
    assert (refunded, "need another approver" in turn.reply) == ([("ORD-1", amount)] * runs, not runs)


@pytest.mark.parametrize(("declined", "heard"), [({}, False), ({"declined": "Declined: {reason}"}, True)])
def test_the_model_hears_the_reason_of_staff_only_where_the_rule_says_so(desk, bosses, declined, heard):
    with desk(Approval(permission=STAFF, **declined)) as chat:
        chat.say("go")
        vote(chat, bosses[0], False, reason="Smells of fraud")
        chat.wait()
    assert ("fraud" in str(chat.frames)) is heard


def test_a_form_field_that_is_no_argument_of_the_tool_is_named(desk, refunded, caplog):
    with desk(Approval(form=MisnamedForm)) as chat:
        assert chat.say("go").pending == []
    assert ("the tool has no argument 'sum'" in caplog.text, refunded) == (True, [])


def test_with_approvals_says_what_to_do_with_an_ilmek_graph():
    with pytest.raises(ImproperlyConfigured, match=r"Policy\(approve="):
        with_approvals(node_app(lambda state, ctx: None).graph, {})


def test_a_rejection_in_a_branch_stands_though_a_deploy_removes_the_approval():
    paid = []

    def pay(amount: int) -> None:
        """Pay an amount."""
        paid.append(amount)

    def release(policy):
        async def branch(ctx):
            await ctx.step("look", dict)  # From here on, the branch's keys have a prefix.
            return await agents.call_tool(ctx, Tool(pay, policy), {"amount": 40})

        async def node(state, ctx):
            [message] = await asyncio.gather(branch(ctx))
            return {"reply": message.status}

        return node_app(node, orm=True)

    with Chat(release(Policy(approve=True))) as old:
        old.say("go")
    with Chat(release(Policy()), hello={"userId": old.user_id, "conversationId": old.conversation_id}) as new:
        assert (new.answer(False).reply, paid) == ("error", [])
