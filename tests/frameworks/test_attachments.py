"""A customer's files reach the model on every runtime, and are stored nowhere but in the file storage."""

import json
import os
from base64 import b64encode

import pytest
from django.contrib.auth.models import User
from django.core.files.storage import FileSystemStorage
from django.core.files.uploadedfile import SimpleUploadedFile
from django.db import connection

from mekik_django import MekikApp, mekik
from mekik_django.agent_core import attachments
from mekik_django.agents import run_agent
from mekik_django.app import service_of
from mekik_django.approvals import Approval
from mekik_django.models import Attachment
from mekik_django.testing import Chat
from mekik_django.uploads import Uploads
from tests.agents.providers import JUST_ENDS, Reply
from tests.frameworks.desks import RUNTIMES, desk, langchain_model
from tests.frameworks.support import APPROVED, call, last_request
from tests.uploads.conftest import stored_files  # noqa: F401
from tests.uploads.samples import PDF, photo, png

pytestmark = pytest.mark.usefixtures("stored_files")

PHOTO, OTHER = png(), png(5, 5)


def encoded(data):
    return b64encode(data).decode()


def chat_with(graph):
    return Chat(MekikApp(graph, uploads=Uploads(types=["*/*"])), timeout=30)


def is_in_a_table(data):
    with connection.cursor() as cursor:
        tables = [
            cursor.execute(f"SELECT * FROM {name}").fetchall()
            for name in connection.introspection.table_names()
        ]
    return encoded(data) in repr(tables)


@pytest.mark.parametrize("runtime", RUNTIMES)
def test_files_reach_the_model_after_a_pause_and_on_later_turns(runtime, provider, refund, settings):
    settings.MEKIK = {**getattr(settings, "MEKIK", {}), "KEEP_CHECKPOINTS": True}
    provider.script += [Reply(call("refund", amount=40)), Reply("Done."), Reply("A dent."), Reply("Two.")]
    with chat_with(desk(runtime, provider.url, [refund], {"refund": Approval()})) as chat:
        chat.say("It is broken", files=[photo("crack.png"), SimpleUploadedFile("receipt.pdf", PDF)])
        assert not is_in_a_table(PHOTO)
        chat.answer(APPROVED)
        assert chat.say("What did you see?").reply == "A dent."
        assert chat.say("", files=[photo("box.png", OTHER)]).reply == "Two."
    requests = [json.dumps(request) for request in provider.requests]
    sent = [[request.count(encoded(data)) for data in (PHOTO, PDF, OTHER)] for request in requests]
    assert sent == [[1, 1, 0], [1, 1, 0], [1, 1, 0], [1, 1, 1]]
    assert [requests[-1].count(text) for text in ("It is broken", "crack.png", "box.png")] == [1, 1, 1]
    assert not any(map(is_in_a_table, (PHOTO, PDF, OTHER)))


@pytest.mark.parametrize("runtime", ["ilmek", "langgraph", "function"])
def test_a_file_that_may_have_failed_its_turn_is_not_sent_again(runtime, provider):
    provider.script += [Reply(call("look"), stop=JUST_ENDS), Reply("Please send it again.")]
    with chat_with(desk(runtime, provider.url)) as chat:
        assert chat.say("See", files=[photo()]).status == "error"
        assert chat.say("Hello?").status == "finished"
    assert (encoded(PHOTO) in last_request(provider), "Ask for it again" in last_request(provider)) == (
        False,
        True,
    )


@pytest.mark.parametrize("runtime", ["ilmek", "langgraph", "function"])
def test_a_file_that_went_to_staff_fails_one_turn_at_most_and_earlier_files_stay(runtime, provider):
    provider.script += [Reply("Hello."), Reply(call("look"), stop=JUST_ENDS), Reply("Please send it again.")]
    with chat_with(desk(runtime, provider.url)) as chat:
        chat.say("Hello", files=[photo("good.png", OTHER)])
        chat.app.take_over(chat.conversation_id, User.objects.create_superuser("boss"))
        chat.say("", files=[photo()])
        chat.app.hand_back(chat.conversation_id)
        assert chat.say("Well?").status == "error"
        assert encoded(PHOTO) in last_request(provider)
        chat.say("Hello?")
    assert [encoded(data) in last_request(provider) for data in (PHOTO, OTHER)] == [False, True]


def test_a_file_that_came_as_an_answer_is_sent_on_a_retry_but_not_after_a_failure(provider):
    async def asking(ctx, text):
        history = await mekik.history(ctx)
        text = await mekik.ask(ctx, "A photo?") if text == "ask" else text
        await run_agent(ctx, langchain_model(provider.url, "responses"), text, history=history)

    provider.script += [*[Reply(call("look"), stop=JUST_ENDS)] * 2, Reply("Please send it again.")]
    with chat_with(asking) as chat:
        chat.say("ask")
        assert chat.say("Here", files=[photo()]).status == "error"
        service_of(chat.app, "admin").retry(chat.conversation_id, turn=2)
        assert chat.wait().status == "error"
        chat.say("Hello?")
    assert [encoded(PHOTO) in json.dumps(request) for request in provider.requests] == [True, True, False]


@pytest.mark.parametrize("runtime", ["ilmek", "langgraph"])
def test_a_label_that_the_customer_types_many_times_adds_its_file_once(runtime, provider):
    provider.script += [Reply("Yes."), Reply("Still.")]
    with chat_with(desk(runtime, provider.url)) as chat:
        chat.say("See", files=[photo()])
        chat.say(f"[Attached {Attachment.objects.get().id}: photo.png]\n" * 50)
    assert json.dumps(provider.requests[-1]["input"][-1]).count(encoded(PHOTO)) == 1


@pytest.mark.parametrize("runtime", ["ilmek", "langgraph"])
def test_a_file_that_was_sent_to_staff_reaches_the_model_afterwards(runtime, provider):
    provider.script += [Reply("Hello."), Reply("I see it.")]
    with chat_with(desk(runtime, provider.url)) as chat:
        chat.say("Hello")
        chat.app.take_over(chat.conversation_id, User.objects.create_superuser("boss"))
        assert chat.say("", files=[photo()]).status == "staff"
        chat.app.hand_back(chat.conversation_id)
        chat.say("Well?")
    assert encoded(PHOTO) in last_request(provider)


def test_the_model_is_told_of_each_file_that_it_does_not_get(provider, stored_files, monkeypatch):  # noqa: F811
    monkeypatch.setattr(attachments, "MAX_IMAGE_BYTES", len(OTHER))
    monkeypatch.setattr(attachments, "MAX_BYTES", len(OTHER) + 10)
    provider.script += [Reply("Yes.") for _ in range(4)]
    with chat_with(desk("ilmek", provider.url)) as chat:
        others = {"notes.txt": b"it leaks", "all.zip": b"PK\x03\x04", "huge.png": png(50, 50)}
        chat.say("one", files=[SimpleUploadedFile(name, data) for name, data in others.items()])
        assert all(text in last_request(provider) for text in ("it leaks", "cannot read it", "is too large"))
        chat.say("two", files=[photo()])
        chat.say("three", files=[photo(content=OTHER)])
        assert [text in last_request(provider) for text in (encoded(OTHER), "all the room")] == [True, True]
        assert encoded(PHOTO) not in last_request(provider)
        for path in stored_files():
            os.remove(path)
        assert chat.say("four").status == "finished"
    assert "it is lost" in last_request(provider)


def test_a_label_opens_no_file_of_another_conversation_and_an_agent_may_go_without(provider):
    provider.script += [Reply("Yes."), Reply("No."), Reply("No.")]
    with chat_with(desk("ilmek", provider.url)) as chat:
        chat.say("See", files=[photo()])
    with chat_with(desk("ilmek", provider.url)) as chat:
        chat.say(provider.requests[0]["input"][-1]["content"][0]["text"])
    assert ("[Attached file-" in last_request(provider), encoded(PHOTO) in last_request(provider)) == (
        True,
        False,
    )

    async def blind(ctx, text):
        await run_agent(ctx, langchain_model(provider.url, "responses"), text, files=False)

    with chat_with(blind) as chat:
        chat.say("See", files=[photo()])
    assert "photo.png" not in last_request(provider)


@pytest.mark.parametrize("runtime", ["ilmek", "langgraph"])
def test_a_conversation_goes_on_while_its_files_cannot_be_read(runtime, provider, monkeypatch, caplog):
    def refuse(*args):
        raise PermissionError("the bucket says no")

    provider.script += [Reply("Yes.") for _ in range(3)]
    with chat_with(desk(runtime, provider.url)) as chat:
        chat.say("See", files=[photo()])
        with monkeypatch.context() as patch:
            patch.setattr(FileSystemStorage, "open", refuse)
            assert chat.say("Hello?").status == "finished"
        assert ("cannot be read now" in last_request(provider), "says no" in caplog.text) == (True, True)
        chat.say("And now?")
    assert encoded(PHOTO) in last_request(provider)
