"""A node may ask differently on its next pass. An answer counts only under the terms that it was given on."""

import asyncio
import ipaddress
import sys
from datetime import timedelta

import pytest
from django import forms

from mekik_django import mekik
from mekik_django.testing import AsyncChat

PERMISSION = "shop.approve_refund"


class NoteForm(forms.Form):
    note = forms.CharField()


class OtherForm(NoteForm):
    pass


class AddressForm(NoteForm):
    def clean_note(self):
        return ipaddress.ip_address(self.cleaned_data["note"])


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
