"""A node may ask differently on its next pass. An answer counts only for the question that it was for."""

import asyncio
import ipaddress
import sys
from datetime import timedelta

import pytest
from django import forms

from mekik_django import mekik
from mekik_django.testing import AsyncChat
from tests.internals import storage_of

PERMISSION = "shop.approve_refund"


class NoteForm(forms.Form):
    note = forms.CharField()


class OtherForm(NoteForm):
    pass


class AddressForm(NoteForm):
    def clean_note(self):
        return ipaddress.ip_address(self.cleaned_data["note"])


@pytest.fixture(params=["decide", "approve", "choose"])
def says_yes(request, settings):
    """Each way to ask for a yes that is bound to its question."""
    settings.MEKIK = {"STRICT_ANSWERS": request.param != "decide"}

    async def says_yes(ctx, question):
        if request.param == "decide":
            return bool(await mekik.decide(ctx, question))
        if request.param == "choose":
            return mekik.is_approved(await mekik.choose(ctx, question, ["Approve", "Reject"]))
        return mekik.is_approved(await mekik.approve(ctx, question))

    return says_yes


async def use_of(chat, pending):
    storage = storage_of(chat.app)
    pause = await storage.read(lambda: storage.conversations.last_pause(chat.conversation_id, pending.id))
    return pause.use


async def test_an_amount_that_changed_while_people_decided_is_asked_about_again(make_app, says_yes):
    invoice, credited = {"amount": 60}, []

    async def gate(state, ctx):
        amount = invoice["amount"]
        if await says_yes(ctx, f"Credit {amount}?"):
            await ctx.step("credit", lambda: credited.append(amount))

    async with AsyncChat(make_app(gate)) as chat:
        [first] = (await chat.say("go")).pending
        invoice["amount"] = 600
        turn = await chat.answer("Approve")
        assert ([each.payload for each in turn.pending], credited) == ([{"title": "Credit 600?"}], [])
        await chat.answer("Approve")
        assert credited == [600]
        assert [await use_of(chat, each) for each in (first, *turn.pending)] == ["not_used", "used"]


async def test_an_answer_that_was_passed_over_stays_so_when_its_question_comes_back(make_app, says_yes):
    invoice = {"amount": 60}

    async def gate(state, ctx):
        return {"reply": str(await says_yes(ctx, f"Credit {invoice['amount']}?"))}

    async with AsyncChat(make_app(gate)) as chat:
        await chat.say("go")
        invoice["amount"] = 600
        await chat.answer("Approve")
        invoice["amount"] = 60
        assert [each.payload for each in (await chat.answer("Approve")).pending] == [{"title": "Credit 60?"}]
        assert (await chat.answer("Reject")).reply == "False"


async def test_a_question_that_a_deploy_put_first_does_not_take_the_open_ones_answer(make_app, says_yes):
    questions = ["Refund 5?"]

    async def gate(state, ctx):
        return {"reply": str([question for question in questions if await says_yes(ctx, question)])}

    async with AsyncChat(make_app(gate)) as chat:
        await chat.say("go")
        questions.insert(0, "Also close the account?")
        for answer, asked in ("Approve", "Also close the account?"), ("Reject", "Refund 5?"):
            assert [each.payload["title"] for each in (await chat.answer(answer)).pending] == [asked]
        assert (await chat.answer("Approve")).reply == "['Refund 5?']"


async def test_unless_strict_a_changed_question_takes_the_answer_and_says_so(make_app, caplog):
    clock = iter(range(9))

    async def gate(state, ctx):
        return {"reply": await mekik.approve(ctx, {"title": "Go?", "now": next(clock)})}

    async with AsyncChat(make_app(gate)) as chat:
        [pause] = (await chat.say("go")).pending
        assert (await chat.answer("yes")).reply == "yes"
        assert await use_of(chat, pause) == "changed"
    assert "took the answer anyway (see STRICT_ANSWERS)" in caplog.text


@pytest.mark.parametrize("forged", [True, {"terms": f'["{PERMISSION}", null]', "value": True}])
async def test_a_customers_yes_never_reaches_a_question_for_staff(make_app, forged):
    failures = [ConnectionError()]

    def look_up():
        if failures:
            raise failures.pop()

    async def gate(state, ctx):
        try:
            await mekik.tool(ctx, "look_up", {}, look_up)
        except ConnectionError:
            await mekik.approve(ctx, "The lookup failed. Go on?")
        return {"reply": f"staff said {await mekik.approve(ctx, 'Refund?', permission=PERMISSION)}"}

    async with AsyncChat(make_app(gate)) as chat:
        await chat.say("refund")
        [pending] = (await chat.answer(forged)).pending
        assert pending.data == {"payload": {"title": "Refund?"}, "event": "staff_decision"}
        assert (await chat.answer(True)).status == "forbidden"


async def test_forms_that_are_asked_side_by_side_keep_their_answers(make_app):
    async def gate(state, ctx):
        answers = await asyncio.gather(*(mekik.approve(ctx, title, form=NoteForm) for title in "ab"))
        return {"reply": " ".join(answer["note"] for answer in answers)}

    async with AsyncChat(make_app(gate)) as chat:
        turn = await chat.say("go")
        while turn.pending:
            answers = {pending.id: {"note": pending.payload["title"]} for pending in turn.pending}
            await chat.send_frame({"type": "resume", "answers": answers})
            turn = await chat.wait()
    assert turn.reply == "a b"


async def test_a_form_that_was_renamed_is_asked_again(make_app, monkeypatch):
    form = [NoteForm]

    async def gate(state, ctx):
        return {"reply": (await mekik.approve(ctx, "Why?", form=form[0]))["note"]}

    async with AsyncChat(make_app(gate)) as chat:
        await chat.say("go")
        form[0] = OtherForm
        monkeypatch.delattr(sys.modules[__name__], "NoteForm")
        assert (await chat.answer({"note": "lost"})).status == "interrupted"
        assert (await chat.answer({"note": "broken"})).reply == "broken"


async def test_cleaned_data_that_cannot_be_stored_ends_the_turn_and_names_the_field(make_app):
    async def gate(state, ctx):
        await mekik.approve(ctx, "Where?", form=AddressForm)

    async with AsyncChat(make_app(gate)) as chat:
        await chat.say("go")
        turn = await chat.answer({"note": "127.0.0.1"})
        assert (turn.status, "'note'" in turn.reply, "IPv4Address" in turn.reply) == ("error", True, True)
        assert (await chat.say("again")).status == "interrupted"
        assert len(chat.pending) == 1


async def test_a_client_may_answer_every_pending_pause_though_one_has_timed_out(make_app, settings):
    settings.MEKIK = {"POLL_SECONDS": 0.02}

    async def hasty(state, ctx):
        mekik.text(ctx, f"{await mekik.approve(ctx, 'a', timeout=timedelta(0), default='late')};")

    async def patient(state, ctx):
        mekik.text(ctx, f"{await mekik.approve(ctx, 'b')};")

    async with AsyncChat(make_app(hasty, patient)) as chat:
        pending = (await chat.say("go")).pending
        await chat.send_frame({"type": "resume", "answers": {each.id: "yes" for each in pending}})
        while (turn := await chat.wait()).status == "incomplete_resume":
            pass  # The deadline had passed, and its default was not in yet.
    assert sorted(turn.reply.replace("\n", "").split(";")) == ["", "late", "yes"]
