"""`mekik.decide`, on each runtime and each storage."""

import asyncio
from datetime import date, timedelta
from decimal import Decimal

import pytest
from django import forms
from django.contrib.auth.models import Permission, User
from django.db import models
from django.test.utils import isolate_apps

from demo_project.shop.models import Order
from mekik_django import mekik
from mekik_django.exceptions import Forbidden, InvalidAnswer, NotInterrupted
from mekik_django.integration.forms import reference_to
from mekik_django.testing import AsyncChat

pytestmark = pytest.mark.django_db(transaction=True)

PERMISSION = "shop.approve_refund"
YES, NO = {"approved": True}, {"approved": False}


class CreditForm(forms.Form):
    amount = forms.DecimalField(max_value=1000)
    order = forms.ModelChoiceField(Order.objects.all(), required=False)


class OtherForm(CreditForm):
    pass


OWED = [60]


class OwedForm(forms.Form):
    amount = forms.IntegerField(initial=lambda: OWED[0])
    fee = forms.IntegerField(initial=lambda: OWED[0] // 10, disabled=True)
    due = forms.DateField(initial=date(2030, 1, 2), widget=forms.SelectDateWidget)


class OrderKeepers:
    """An authentication backend: a user has every permission on the orders whose item is their name."""

    def has_perm(self, user, permission, obj=None):
        return obj is not None and obj.item == user.username


@pytest.fixture
def managers():
    made = [User.objects.create_user(name) for name in ("amy", "bob", "cy")]
    Permission.objects.get(codename="approve_refund").user_set.set(made)
    return made


@pytest.fixture
def orders():
    return [Order.objects.create(id=f"ORD-{name}", item=name, total=60) for name in ("amy", "dan")]


@pytest.fixture
def decided():
    return []


@pytest.fixture
def desk(make_app, decided):
    """A chat whose node asks with `options`, which it reads anew on each pass."""

    def desk(options, **chat):
        async def gate(state, ctx):
            decided.append(await mekik.decide(ctx, **{"payload": "Credit?", **options}))

        return AsyncChat(make_app(gate), **chat)

    return desk


def vote(chat, user, answer):
    return chat.app.aanswer(chat.conversation_id, {chat.pending[0].id: answer}, user)


def approval_of(amount):
    return {**YES, "data": {"amount": amount}}


@pytest.mark.parametrize("answer", [True, "Approve", YES, False, "Reject", "Cancel", NO], ids=str)
async def test_the_customer_says_yes_or_no(desk, decided, answer):
    async with desk({}) as chat:
        [pause] = (await chat.say("go")).pending
        assert pause.data == {
            "payload": {"title": "Credit?"},
            "actions": [{"label": "Approve", "value": YES}, {"label": "Reject", "value": NO}],
        }
        await chat.answer(answer)
    approved = answer in (True, "Approve", YES)
    assert decided == [mekik.Decision("approved" if approved else "rejected")]
    assert bool(decided[0]) is approved


async def test_any_other_answer_is_invalid_and_leaves_the_question_open(desk, decided, managers):
    bad = [None, 1, 0, "yes", "", [], {}, {"approved": "true"}, {"approved": 1}, {**YES, "reason": 5}]
    bad += [{**YES, "amount": 5}, {**YES, "data": [5]}, approval_of(5)]
    async with desk({}, user=managers[0]) as chat:
        await chat.say("go")
        assert [(await chat.answer(answer)).status for answer in bad] == ["invalid_answer"] * len(bad)
        await chat.answer({**NO, "reason": " Changed my mind.\n"})
    assert decided == [mekik.Decision("rejected", "Changed my mind.", {}, managers[:1])]


@pytest.mark.parametrize(
    ("answer", "amount"), [(True, "60"), ({**YES, "data": {}}, "60"), (approval_of(45.5), "45.5")]
)
async def test_a_form_starts_from_its_initial_values(desk, decided, orders, answer, amount):
    async with desk({"form": CreditForm, "initial": {"amount": Decimal(60), "order": orders[0]}}) as chat:
        [pause] = (await chat.say("go")).pending
        assert [field["value"] for field in pause.data["ui"]["props"]["fields"]] == ["60", "ORD-amy"]
        await chat.answer(answer)
    assert decided[0].data == {"amount": Decimal(amount), "order": orders[0]}


async def test_a_fields_own_default_stays_as_it_was_shown(desk, decided):
    OWED[0] = 60
    async with desk({"form": OwedForm}) as chat:
        await chat.say("go")
        OWED[0] = 600
        await chat.answer(True)
    assert decided[0].data == {"amount": 60, "fee": 6, "due": date(2030, 1, 2)}


async def test_an_approval_needs_a_valid_form_and_a_rejection_does_not(desk, decided):
    async with desk({"form": CreditForm}) as chat:
        await chat.say("go")
        for data, field in (
            ({}, "amount"),
            ({"amount": 1001}, "amount"),
            ({"amount": 1, "amuont": 2}, "amuont"),
        ):
            refused = await chat.answer({**YES, "data": data})
            assert refused.frames[-1]["data"]["errors"].keys() == {field}
        await chat.answer({**NO, "data": {"amount": "lots"}})
    assert decided == [mekik.Decision("rejected")]


async def test_a_deadline_ends_it_though_one_of_a_quorum_had_approved(desk, decided, managers, settings):
    settings.MEKIK = {"POLL_SECONDS": 0.02}
    async with desk({"permission": PERMISSION, "quorum": 2, "timeout": timedelta(seconds=2.5)}) as chat:
        await chat.say("go")
        assert await vote(chat, managers[0], True) is False
        await chat.wait()
    assert decided == [mekik.Decision("timed_out")]
    assert not decided[0]


async def test_what_staff_typed_reaches_the_node_and_no_frame(desk, decided, managers):
    options = {"permission": PERMISSION, "form": CreditForm, "initial": {"amount": "777.25"}}
    async with desk(options) as chat:
        await chat.say("go")
        assert (await chat.answer(True)).status == "forbidden"
        await vote(chat, managers[0], {**approval_of("333.75"), "reason": "Smells of fraud"})
        resolved, *_ = (await chat.wait()).frames
    data = {"amount": Decimal("333.75"), "order": None}
    assert decided == [mekik.Decision("approved", "Smells of fraud", data, managers[:1])]
    assert resolved["data"] == {"answer": YES}
    assert [secret for secret in ("777.25", "333.75", "fraud", "amy") if secret in str(chat.frames)] == []


async def test_a_quorum_takes_different_people_and_never_the_owner(desk, decided, managers):
    amy, bob, owner = managers
    async with desk({"permission": PERMISSION, "quorum": 2}, user=owner) as chat:
        await chat.say("go")
        assert await vote(chat, bob, True) is False
        for user, why in (bob, "already"), (owner, "their own"):
            with pytest.raises(Forbidden, match=why):
                await vote(chat, user, True)
        assert await vote(chat, amy, {**YES, "reason": "Agreed"}) is True
        await chat.wait()
    assert decided == [mekik.Decision("approved", "Agreed", {}, [bob, amy])]


async def test_an_edit_voids_the_approvals_before_it(desk, decided, managers):
    amy, bob, cy = managers
    options = {"permission": PERMISSION, "quorum": 2, "form": CreditForm, "initial": {"amount": 60}}
    async with desk(options) as chat:
        await chat.say("go")
        for user, answer in (amy, True), (bob, approval_of(40)), (cy, True), (cy, approval_of("30.00")):
            assert await vote(chat, user, answer) is False
        with pytest.raises(InvalidAnswer):
            await vote(chat, bob, approval_of(5000))
        assert await vote(chat, amy, approval_of(30)) is True
        await chat.wait()
    assert (decided[0].data["amount"], decided[0].by) == (30, [cy, amy])


async def test_one_rejection_ends_it(desk, decided, managers):
    amy, bob, cy = managers
    async with desk({"permission": PERMISSION, "quorum": 3, "form": CreditForm}) as chat:
        [pause] = (await chat.say("go")).pending
        await vote(chat, amy, approval_of(60))
        assert await vote(chat, bob, {**NO, "reason": "Out of warranty"}) is True
        await chat.wait()
        with pytest.raises(NotInterrupted):
            await chat.app.aanswer(chat.conversation_id, {pause.id: approval_of(60)}, cy)
    assert decided == [mekik.Decision("rejected", "Out of warranty", {}, [bob])]


async def test_a_permission_on_an_object_is_asked_about_that_object(
    desk, decided, managers, orders, settings
):
    settings.AUTHENTICATION_BACKENDS = [*settings.AUTHENTICATION_BACKENDS, f"{__name__}.OrderKeepers"]
    amy, bob, _ = managers
    async with desk({"permission": PERMISSION, "obj": orders[0]}) as chat:
        await chat.say("go")
        with pytest.raises(Forbidden, match=r"on shop\.Order ORD-amy"):
            await vote(chat, bob, True)
        await vote(chat, amy, True)
        await chat.wait()
    assert decided[0].by == [amy]


@pytest.mark.parametrize("part", ["payload", "ui", "initial", "permission", "obj", "quorum", "form"])
async def test_a_decision_holds_only_for_what_was_shown(desk, decided, orders, admin_user, part):
    options = {"permission": PERMISSION, "obj": orders[0], "form": CreditForm, "initial": {"amount": 60}}
    options["ui"] = {"component": "invoice", "props": {"amount": 60}}
    changed = {
        "payload": "Credit 600?",
        "ui": {"component": "invoice", "props": {"amount": 600}},
        "initial": {"amount": 600},
        "permission": "shop.change_order",
        "obj": orders[1],
        "quorum": 2,
        "form": OtherForm,
    }
    async with desk(options) as chat:
        [first] = (await chat.say("go")).pending
        options[part] = changed[part]
        await vote(chat, admin_user, True)
        [second] = (await chat.wait()).pending
        assert (decided, second.id != first.id) == ([], True)
        await vote(chat, admin_user, False)
        await chat.wait()
    assert [decision.outcome for decision in decided] == ["rejected"]


@isolate_apps("demo_project.shop")
def test_an_object_with_a_composite_key_is_refused_by_name():
    class Line(models.Model):  # noqa: DJ008
        pk = models.CompositePrimaryKey("order", "number")
        order, number = models.IntegerField(), models.IntegerField()

        class Meta:
            app_label = "shop"

    with pytest.raises(TypeError, match=r"shop\.Line, because its primary key has several fields"):
        reference_to(Line(order=1, number=2))


async def test_a_deadline_that_is_worked_out_anew_is_no_other_question(desk, decided):
    options = {"timeout": timedelta(hours=2)}
    async with desk(options) as chat:
        await chat.say("go")
        options["timeout"] = timedelta(hours=1)
        assert (await chat.answer(True)).status == "finished"


async def test_decisions_that_are_asked_side_by_side_keep_their_answers(make_app):
    async def gate(state, ctx):
        asked = (mekik.decide(ctx, str(n), form=CreditForm, initial={"amount": n}) for n in (1, 2))
        return {"reply": " ".join(str(each.data["amount"]) for each in await asyncio.gather(*asked))}

    async with AsyncChat(make_app(gate)) as chat:
        turn = await chat.say("go")
        while turn.pending:
            await chat.send_frame({"type": "resume", "answers": {each.id: True for each in turn.pending}})
            turn = await chat.wait()
    assert turn.reply == "1 2"


@pytest.mark.parametrize(
    ("options", "told"),
    [
        ({"quorum": 2}, "need permission="),
        ({"permission": PERMISSION, "quorum": 0}, "whole number"),
        ({"permission": PERMISSION, "obj": "ORD-1"}, "saved model instance"),
        ({"initial": {"amount": 1}}, "needs form="),
        ({"timeout": 60}, "timedelta"),
    ],
)
async def test_options_that_no_pause_could_keep_fail_the_turn(desk, settings, options, told):
    settings.DEBUG = True
    async with desk(options) as chat:
        turn = await chat.say("go")
    assert (turn.status, turn.pending, told in turn.reply) == ("error", [], True)


async def test_an_open_approve_that_a_deploy_made_a_decision_is_asked_once_more(make_app):
    ask = [mekik.approve]

    async def gate(state, ctx):
        return {"reply": str(bool(await ask[0](ctx, "Credit?", key="interrupt")))}

    async with AsyncChat(make_app(gate)) as chat:
        await chat.say("go")
        ask[0] = mekik.decide
        assert (await chat.answer("anything")).status == "interrupted"
        assert (await chat.answer(False)).reply == "False"
