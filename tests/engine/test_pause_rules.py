"""Where a pause's rules come from, and how its form and its buttons work together."""

from decimal import Decimal

import pytest
from django import forms

from mekik_django import mekik
from mekik_django.testing import AsyncChat

YES, NO = {"approved": True}, {"approved": False}
BUTTONS = [mekik.action("Approve", YES), mekik.action("Reject", NO), "Later"]


class AmountForm(forms.Form):
    amount = forms.DecimalField()
    reason = forms.CharField(required=False)


class ReasonForm(forms.Form):
    reason = forms.CharField(required=False)


@pytest.mark.parametrize(
    ("form", "answer", "got"),
    [
        (AmountForm, NO, NO),
        (AmountForm, "Later", "Later"),
        (AmountForm, {"$button": "Later", "amount": "lots"}, "Later"),
        (AmountForm, {**NO, "amount": "lots", "reason": "Too late"}, {**NO, "reason": "Too late"}),
        (AmountForm, {**YES, "amount": "5"}, {**YES, "amount": Decimal(5), "reason": ""}),
        (AmountForm, {"amount": "5"}, {"amount": Decimal(5), "reason": ""}),
        (ReasonForm, YES, {**YES, "reason": ""}),
        (ReasonForm, NO, {**NO, "reason": ""}),
    ],
)
async def test_with_a_form_and_buttons_the_node_gets_the_buttons_value(make_app, form, answer, got):
    answers = []

    async def gate(state, ctx):
        answers.append(await mekik.approve(ctx, "Refund?", form=form, actions=BUTTONS))

    async with AsyncChat(make_app(gate)) as chat:
        await chat.say("go")
        await chat.answer(answer)
    assert answers == [got]


async def test_a_button_that_approves_needs_a_valid_form(make_app):
    async def gate(state, ctx):
        await mekik.approve(ctx, "Refund?", form=AmountForm, actions=BUTTONS)

    async with AsyncChat(make_app(gate)) as chat:
        await chat.say("go")
        assert (await chat.answer(YES)).frames[-1]["data"]["errors"] == {
            "amount": ["This field is required."]
        }


@pytest.mark.parametrize(
    "rules",
    [
        {"form": f"{__name__}.AmountForm"},
        {"timeout": 0},
        {"timeout": 0, "default": True},
        {"check": "schema"},
    ],
    ids=str,
)
@pytest.mark.parametrize("seal", [{}, {"seal": "mekik"}], ids=["plain", "with a seal in JSON"])
async def test_outside_data_in_a_raw_interrupt_sets_no_rule(make_app, settings, caplog, rules, seal):
    settings.MEKIK = {"POLL_SECONDS": 0.01}

    async def gate(state, ctx):
        return {"reply": await ctx.interrupt({"title": "Go?", "$mekik": {"rules": rules, **seal}})}

    async with AsyncChat(make_app(gate)) as chat:
        [pause] = (await chat.say("go")).pending
        assert pause.data == {"payload": {"title": "Go?"}}
        assert (await chat.answer("anything")).reply == "anything"
    assert caplog.text == ""


async def test_a_raw_interrupt_that_names_a_permission_never_goes_to_the_customer(make_app, settings):
    settings.DEBUG = True

    async def gate(state, ctx):
        await ctx.interrupt({"$mekik": {"rules": {"permission": "shop.approve_refund"}}})

    async with AsyncChat(make_app(gate)) as chat:
        turn = await chat.say("go")
    assert (turn.status, turn.pending) == ("error", [])
    assert "pass permission= to mekik.decide or approve" in turn.reply
