from datetime import timedelta
from decimal import Decimal

import pytest

from mekik_django import mekik
from mekik_django.engine.rules.questions import SEAL, PauseRules
from tests.mekik.harness import Scope, awaiting, run

SMUGGLED = {"title": "t", "$mekik": {"rules": {"timeout": 0, "default": True}, "tool": {"name": "x"}}}


class RefundForm:
    pass


def seal(rules, answer):
    return PauseRules.from_stored(rules).bind(answer)


async def payload(*args, **kwargs):
    return (await run(awaiting(*args, **kwargs), Scope())).pause["payload"]


@pytest.mark.parametrize("question", ["Refund?", {"title": "Refund?"}])
async def test_a_plain_approval_carries_only_its_payload(question):
    node = await run(awaiting(mekik.approve, question))
    assert (node.pause["id"], node.pause["payload"]) == ("n:interrupt#0", {"title": "Refund?"})
    assert (await node.answer("Cancel")).value == "Cancel"


async def test_options_and_rules_travel_beside_the_payload():
    assert await payload(
        mekik.approve,
        {"total": Decimal("1.0")},
        ui=mekik.genui.text.ref({"content": "c"}),
        actions=[mekik.action("Yes", {"approved": True}), mekik.action("Skip", None), {"label": "No"}],
        permission="shop.approve_refund",
        timeout=timedelta(minutes=1),
        default=Decimal("0.0"),
    ) == {
        "total": "1.0",
        "$mekik": {
            "ui": {"component": "genui-text", "props": {"content": "c"}},
            "actions": [
                {"label": "Yes", "value": {"approved": True}},
                {"label": "Skip", "value": None},
                {"label": "No"},
            ],
            "rules": {"permission": "shop.approve_refund", "timeout": 60.0, "default": Decimal("0.0")},
            "seal": SEAL,
        },
    }


async def test_choose_takes_labels_and_the_same_rules():
    options = iter(["S", mekik.action("L", 3)])
    late = {"timeout": timedelta(seconds=-5), "default": None}
    node = await run(awaiting(mekik.choose, "Size?", options, key="size", permission="a.b", **late))
    assert node.pause["id"] == "n:size#0"
    assert node.pause["payload"] == {
        "title": "Size?",
        "$mekik": {
            "actions": [{"label": "S"}, {"label": "L", "value": 3}],
            "rules": {"permission": "a.b", "timeout": 0.0, "default": None},
        },
    }


async def test_a_payload_cannot_add_or_remove_options():
    assert await payload(mekik.approve, SMUGGLED) == {"title": "t"}
    guarded = await payload(mekik.approve, SMUGGLED, permission="a.b")
    assert guarded == {"title": "t", "$mekik": {"rules": {"permission": "a.b"}, "seal": SEAL}}
    assert await payload(mekik.on_event, "e", SMUGGLED) == {"title": "t", "$mekik": {"event": "e"}}


async def test_a_form_gives_its_path_and_restores_the_answer():
    node = await run(awaiting(mekik.approve, {}, form=RefundForm, ui={"component": "x"}), Scope())
    rules = {"form": "shop.RefundForm"}
    assert node.pause["payload"] == {"$mekik": {"ui": {"component": "x"}, "rules": rules, "seal": SEAL}}
    assert (await node.answer(seal(rules, {"a": 1}))).value == {"restored": {"a": 1}}


async def test_on_event_waits_under_the_events_name():
    node = await run(awaiting(mekik.on_event, "rate", ui={"component": "stars"}))
    assert node.pause["id"] == "n:event:rate#0"
    assert node.pause["payload"] == {"$mekik": {"event": "rate", "ui": {"component": "stars"}}}
    assert (await node.answer({"stars": 5})).value == {"stars": 5}


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        *[
            (awaiting(mekik.approve, {}, permission=p), "app_label")
            for p in ("", "a", "a.", "a.b\n", ["a.b"])
        ],
        (awaiting(mekik.approve, {}, timeout=timedelta(1)), "go together"),
        (awaiting(mekik.approve, {}, default=None), "go together"),
        (awaiting(mekik.approve, {}, timeout=5, default=None), "timedelta"),
        (awaiting(mekik.approve, {}, form=RefundForm), "MekikApp"),
        (awaiting(mekik.approve, {}, ui={"component": "a", "prop": {}}), "'prop'"),
        (awaiting(mekik.approve, {}, actions=[{"value": 1}]), "label"),
        (awaiting(mekik.approve, ["a"]), "dict or a string"),
        (awaiting(mekik.choose, "q", "yes"), "a list"),
        (awaiting(mekik.choose, "q", []), "at least one"),
    ],
)
async def test_a_mistake_raises_instead_of_pausing(body, cause):
    assert cause in str((await run(body)).error)


@pytest.mark.parametrize("answer", [True, "Approve", {"approved": True}, {"approved": True, "note": "ok"}])
def test_these_answers_approve(answer):
    assert mekik.is_approved(answer) is True


@pytest.mark.parametrize(
    "answer",
    [None, False, 1, "Cancel", "approve", "yes", [True], {}, {"approved": "false"}, {"approved": 1}],
)
def test_no_other_answer_approves(answer):
    assert mekik.is_approved(answer) is False
