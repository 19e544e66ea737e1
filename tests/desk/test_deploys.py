"""A graph that changes while conversations are paused in it, and `mekik_check_paused`."""

import io
import time
from typing import TypedDict

import pytest
from django.core.management import CommandError, call_command
from django.db import connection
from langgraph.graph import StateGraph
from langgraph.types import interrupt

from mekik_django import MekikApp, mekik
from mekik_django.app import _last_mounted
from mekik_django.ilmek import START, Graph, InvalidGraph, channel
from mekik_django.models import CheckpointPiece, Conversation
from mekik_django.testing import Chat
from tests.desk.graphs import PERMISSION, calls
from tests.desk.pages import answer, latest, url, words
from tests.stores import histories

pytestmark = pytest.mark.django_db(transaction=True)

INBOX = "/admin/mekik_django/interrupt/"


def release(node="gate", *, was=(), extra=False, step="look", title="Refund 5?", permission=None):
    """One version of an ilmek app. With `extra` it has one more channel, which it sets and reports."""

    async def note(state, ctx):
        return {"extra": state["input"]} if extra and not state["extra"] else None

    async def gate(state, ctx):
        mekik.text(ctx, "Looking. ")
        await ctx.step(step, lambda: calls.append("look"))
        if await mekik.decide(ctx, title, permission=permission):
            await ctx.step("refund", lambda: calls.append("refund"))
        return {"reply": f"{node} is done with {state.get('extra')}"}

    graph = Graph("changing").node("note", note).node(node, gate, **({"was": was} if was else {}))
    for name in ["input", "reply", "extra"][: 2 + extra]:
        graph = graph.channel(name, channel.last_write(""))
    return MekikApp(graph.edge(START, "note").edge("note", node).compile())


def langgraph_release(node="gate", *, extra=False, nested=False):
    state = TypedDict("State", dict.fromkeys(["input", "reply", "extra"][: 2 + extra], str), total=False)

    def note(values):
        return {"extra": values["input"]} if extra and not values.get("extra") else {}

    def gate(values):
        if interrupt("Refund 5?") is True:
            calls.append("refund")
        return {"reply": f"{node} is done with {values.get('extra')}"}

    graph = StateGraph(state).add_sequence([("note", note), (node, gate)]).add_edge("__start__", "note")
    if nested:
        graph = StateGraph(state).add_node("desk", graph.compile()).add_edge("__start__", "desk")
    return MekikApp(graph.compile(name="changing"))


def paused(app, text="hello"):
    with Chat(app) as chat:
        assert chat.say(text).status == "interrupted"
    return chat


def until(condition):
    deadline = time.monotonic() + 20
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def again(chat, app):
    return Chat(app, hello={"conversationId": chat.conversation_id, "userId": chat.user_id})


@pytest.mark.parametrize("version", [release, langgraph_release])
def test_a_process_of_the_older_graph_carries_a_channel_that_it_does_not_know(version):
    chat = paused(version(extra=True), "kept")
    with again(chat, version()) as old:
        assert old.answer(True).reply.endswith("gate is done with None")
        old.say("another")
    with again(chat, version(extra=True)) as new:
        assert new.answer(False).reply.endswith("gate is done with kept")
    assert calls.count("refund") == 1


@pytest.mark.parametrize("was", ["gate", ["counter", "gate"]])
def test_a_renamed_node_resumes_with_its_journal(was):
    with again(paused(release()), release("door", was=was)) as chat:
        assert chat.answer(True).reply.endswith("door is done with None")
    assert calls == ["look", "refund"]


def test_a_former_name_cannot_be_one_that_is_in_use():
    with pytest.raises(InvalidGraph, match="the graph still has that node"):
        release("door", was="note")


@pytest.mark.parametrize(
    ("version", "options"), [(release, {}), (langgraph_release, {}), (langgraph_release, {"nested": True})]
)
def test_a_run_that_does_not_fit_is_left_for_a_process_that_it_fits(version, options, caplog):
    chat = paused(version(**options))
    with again(chat, version("door", **options)) as new:
        new.send_frame({"type": "resume", "answers": {new.pending[0].id: True}})
        until(lambda: "Leaving a turn" in caplog.text and Conversation.objects.get().holder == "")
    assert (Conversation.objects.get().state, "refund" in calls) == ("running", False)
    with again(chat, version(**options)):
        until(lambda: Conversation.objects.get().state == "idle")
    assert calls.count("refund") == 1


def test_a_run_that_fits_nowhere_fails_and_tells_staff_and_a_retry_keeps_the_answer(staff, settings):
    settings.MEKIK = {**settings.MEKIK, "LEASE_SECONDS": 0.3}
    manager = staff("mona", "approve_refund", "view_interrupt", "change_conversation")
    chat = paused(release(permission=PERMISSION))
    with again(chat, release("door", permission=PERMISSION)) as new:
        answer(manager.browser, _button=0)
        turn = new.wait()
    assert (turn.status, "stored run" in turn.reply) == ("error", False)
    assert "The turn after 1 decision of the last 7 days failed." in words(manager.browser.get(INBOX))
    card = words(manager.browser.get(INBOX, {"show": "failed"}))
    assert "the stored run needs the node 'gate'" in card
    assert "Retry the failed turn" in card

    with again(chat, release("door", was="gate", permission=PERMISSION)) as fixed:
        manager.browser.post(url("conversation_retry", chat.conversation_id), {"turn": 2})
        assert fixed.wait().status == "finished"
    assert calls == ["look", "refund"]
    assert "days failed" not in words(manager.browser.get(INBOX))
    assert "The agent went on, and finished." in words(
        manager.browser.get(url("interrupt_change", latest().pk))
    )


@pytest.fixture
def check(settings):
    """Runs `mekik_check_paused` on a project that mounts this app. Gives whether it passed, and its text."""
    settings.ASGI_APPLICATION = settings.ROOT_URLCONF = None

    def check(app, *arguments):
        _last_mounted.clear()
        _last_mounted[app.name] = app
        before, out = (list(calls), everything_stored()), io.StringIO()
        try:
            call_command("mekik_check_paused", *arguments, stdout=out)
        except CommandError as error:
            return False, f"{out.getvalue()}{error}"
        finally:
            assert (calls, everything_stored()) == before
        return True, out.getvalue()

    return check


def everything_stored():
    with connection.cursor() as cursor:
        tables = connection.introspection.table_names()
        return [cursor.execute(f"SELECT * FROM {table}").fetchall() for table in tables]


@pytest.mark.parametrize("change", [{}, {"node": "door", "was": "gate"}, {"extra": True}])
def test_the_check_passes_code_that_can_resume(check, change):
    paused(release())
    assert check(release(**change)) == (
        True,
        "Checked 1 paused conversation(s), 0 of them only in part. Found nothing wrong.\n",
    )


@pytest.mark.parametrize("graph", [histories.graph, histories.langgraph_builder.compile()])
def test_the_check_reads_a_state_that_is_stored_in_pieces(check, graph):
    app = MekikApp(graph)
    with Chat(app) as chat:
        chat.say("add 0 50")
        chat.say("ask")
    assert CheckpointPiece.objects.exists()
    assert check(app) == (
        True,
        "Checked 1 paused conversation(s), 0 of them only in part. Found nothing wrong.\n",
    )


@pytest.mark.parametrize(
    ("change", "finding"),
    [
        ({"node": "door"}, "needs the node 'gate'"),
        ({"step": "find"}, "the unrecorded step 'find#0' before the recorded 'look#0'"),
        ({"title": "Refund 50?"}, 'it was {"title":"Refund 5?"}, and is {"title":"Refund 50?"}'),
        ({"permission": PERMISSION}, "not what is shown with it or who may decide"),
        ({"permission": "misshapen"}, "raises ValueError"),
    ],
)
def test_the_check_names_what_would_go_wrong_and_runs_nothing(check, change, finding):
    chat = paused(release())
    passed, text = check(release(**change))
    assert not passed
    assert text.startswith(f"changing {chat.conversation_id}: ")
    assert finding in text


@pytest.mark.parametrize(("nested", "name"), [(False, "gate"), (True, "desk/gate")])
def test_the_check_looks_for_langgraphs_nodes_in_subgraphs_too(check, nested, name):
    paused(langgraph_release(nested=nested))
    assert check(langgraph_release(nested=nested))[0]
    passed, text = check(langgraph_release("door", nested=nested))
    assert (passed, f"needs the node {name!r}" in text) == (False, True)


def test_the_check_does_not_pass_an_app_that_it_cannot_find(check):
    paused(release())
    other = MekikApp(release().graph, name="other")
    passed, text = check(other)
    assert (passed, "mount no app of that name" in text) == (False, True)
    assert check(other, "--app", "other")[0]
    assert check(other, "--app", "ohter") == (False, "No mounted app is named 'ohter'. There are: other.")
