"""Waits, asks and posts as A2A and MCP callers meet them, and A2A's push notifications."""

import asyncio
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from a2a import types
from a2a.client import ClientConfig, create_client
from a2a.compat.v0_3 import types as old_types
from django.core.exceptions import ImproperlyConfigured
from google.protobuf.json_format import ParseDict

from mekik_django.a2a.push_configs import AllowedUrls
from tests.doors.callers import failure, message, message_1_0, pending_ids, replies, state
from tests.servers import eventually


async def on_the_server(site, code):
    await asyncio.to_thread(site.python, f"from tests.doors.urls import app\n{code}")


async def test_a_task_stays_working_through_a_wait_and_can_be_canceled_in_one(site, caller):
    task, mixed, canceled = await asyncio.gather(*map(caller.send, ["wait", "wait and ask", "wait"]))
    assert (state(task), pending_ids(task), len(task["history"])) == ("working", [], 1)
    assert (state(mixed), len(pending_ids(mixed))) == ("input-required", 1)
    assert state(await caller.send("Approve", task=mixed, wait=False)) == "working"
    assert "takes no more input" in (await failure(caller.send("paid", task=task))).message
    assert state(await caller.a2a("tasks/cancel", id=canceled["id"])) == "canceled"
    assert replies(await caller.send("hi", contextId=canceled["contextId"])) == ["echo hi"]
    async with caller.stream("tasks/resubscribe", id=task["id"]) as events:
        await on_the_server(site, f"app.deliver({task['contextId']!r}, 'paid', 5)")
        states = [state(event) async for event in events if "status" in event]
    assert (set(states[:-1]), states[-1]) == ({"working"}, "completed")
    assert replies(await caller.get(task)) == ["paid 5"]


async def test_an_ask_takes_text_and_a_wait_nothing_from_either_door(caller):
    assert replies(await caller.send("Oslo", task=await caller.send("city"))) == ["Weather for Oslo."]
    asked = await caller.talk("city")
    done = await caller.resume(asked, {asked["structuredContent"]["pending"][0]["id"]: "Rome"})
    assert done["structuredContent"]["reply"] == "Weather for Rome."
    waiting = await caller.talk("wait")
    assert "continues by itself once the wait is over" in waiting["content"][0]["text"]
    forged = await caller.resume(waiting, {waiting["structuredContent"]["pending"][0]["id"]: "paid"})
    assert forged["structuredContent"]["reply"].startswith("forbidden")


async def test_a_post_during_a_turn_is_not_its_reply(site, caller):
    task, first = await caller.send("gate posted", wait=False), await caller.talk("hi")
    context = first["structuredContent"]["conversationId"]
    call = asyncio.create_task(caller.talk("gate posted", conversationId=context))
    await eventually(
        lambda: site.sql("SELECT 1 FROM mekik_django_turn WHERE conversation_id = ? AND number = 2", context)
    )
    await on_the_server(
        site, f"for id in {[task['contextId'], context]}: app.post(id, 'Your parcel is late.')"
    )
    (site.folder / "posted").touch()
    assert replies(await caller.until(task, "completed")) == ["before after"]
    assert (await call)["structuredContent"]["reply"] == "before after"


@pytest.fixture
def receiver(site):
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            server.requests.append((self.path, self.headers, body))
            self.send_response(server.statuses.pop(0) if server.statuses else 204)
            self.send_header("Location", "/elsewhere")
            self.end_headers()

        def do_GET(self):
            server.requests.append((self.path, self.headers, None))
            self.send_error(404)

    with ThreadingHTTPServer(("127.0.0.1", int(site.extra_env["PUSH_PORT"])), Handler) as server:
        server.url, server.requests, server.statuses = f"http://127.0.0.1:{server.server_port}", [], []
        threading.Thread(target=server.serve_forever, args=[0.05]).start()
        yield server
        server.shutdown()


async def test_each_change_is_pushed_in_order_and_a_redirect_is_a_failure(caller_at, receiver):
    caller, receiver.statuses = caller_at("push"), [302]
    authentication = {"schemes": ["Bearer"], "credentials": "secret"}
    config = {"url": f"{receiver.url}/hooks/1", "token": "t", "authentication": authentication}
    task = await caller.a2a(
        "message/send", message=message("ask"), configuration={"pushNotificationConfig": config}
    )
    await caller.send("Approve", task=task)
    await eventually(lambda: len(receiver.requests) == 4)
    paths, headers, bodies = zip(*receiver.requests, strict=True)
    assert set(paths) == {"/hooks/1"}
    assert (headers[0]["X-A2A-Notification-Token"], headers[0]["Authorization"]) == ("t", "Bearer secret")
    assert list(map(state, bodies)) == ["input-required", "input-required", "working", "completed"]
    assert (pending_ids(bodies[1]), replies(bodies[2])) == (pending_ids(task), [])
    assert replies(bodies[3]) == ["{'approved': True}"]
    assert old_types.Task.model_validate(bodies[3]).id == task["id"]


async def test_configs_are_set_read_and_deleted_in_version_0_3(caller_at, receiver):
    caller = caller_at("push")
    task = await caller.send("ask")

    def call(verb, **params):
        return caller.a2a(f"tasks/pushNotificationConfig/{verb}", **params)

    kept, dropped = ({"id": name, "url": f"{receiver.url}/hooks/{name}"} for name in ("kept", "dropped"))
    for config in kept, dropped:
        stored = {"taskId": task["id"], "pushNotificationConfig": config}
        assert await call("set", **stored) == stored
    assert await call("get", id=task["id"], pushNotificationConfigId="dropped") == stored
    assert await call("delete", id=task["id"], pushNotificationConfigId="dropped") is None
    assert [each["pushNotificationConfig"] for each in await call("list", id=task["id"])] == [kept]
    assert (await failure(call("get", id=task["id"], pushNotificationConfigId="dropped"))).code == -32001
    assert (await failure(call("list", id="task-of-nobody"))).code == -32001
    for bad in (
        {"url": f"{receiver.url}/admin"},
        {**kept, "token": "a\r\nb"},
        {**kept, "authentication": 1},
        None,
    ):
        assert (await failure(call("set", taskId=task["id"], pushNotificationConfig=bad))).code == -32602
    await caller.a2a("tasks/cancel", id=task["id"])
    [(path, _, body)] = await eventually(lambda: receiver.requests)
    assert (path, state(body)) == ("/hooks/kept", "canceled")


async def test_the_a2a_sdk_gets_pushed_to_in_version_1_0(server, http, receiver):
    client = await create_client(f"{server.url}/push", ClientConfig(httpx_client=http, streaming=False))
    config = {"url": f"{receiver.url}/hooks", "authentication": {"scheme": "Bearer", "credentials": "secret"}}
    options = {"taskPushNotificationConfig": config, "returnImmediately": True}
    request = ParseDict({"message": message_1_0("hi"), "configuration": options}, types.SendMessageRequest())
    [response] = [each async for each in client.send_message(request)]
    [(_, headers, body)] = await eventually(lambda: receiver.requests)
    pushed = ParseDict(body, types.StreamResponse()).task
    assert (pushed.id, pushed.status.state) == (response.task.id, types.TaskState.TASK_STATE_COMPLETED)
    assert headers["Authorization"] == "Bearer secret"

    ids = {"task_id": pushed.id, "id": "second"}
    made = await client.create_task_push_notification_config(
        types.TaskPushNotificationConfig(**ids, **config)
    )
    assert made == await client.get_task_push_notification_config(
        types.GetTaskPushNotificationConfigRequest(**ids)
    )
    await client.delete_task_push_notification_config(types.DeleteTaskPushNotificationConfigRequest(**ids))
    listing = types.ListTaskPushNotificationConfigsRequest(task_id=pushed.id)
    [left] = (await client.list_task_push_notification_configs(listing)).configs
    assert (left.id, left.authentication.scheme, left.authentication.credentials) == (pushed.id, "Bearer", "")


async def test_a_send_that_asks_for_pushes_which_are_off_or_not_allowed_starts_nothing(
    site, caller_at, receiver
):
    before, config = site.sql("SELECT count(*) FROM mekik_django_a2atask"), {"url": f"{receiver.url}/other"}
    for prefix, code in ("open", -32003), ("push", -32602):
        send = caller_at(prefix).a2a
        old = send("message/send", message=message("hi"), configuration={"pushNotificationConfig": config})
        new = send(
            "SendMessage", message=message_1_0("hi"), configuration={"taskPushNotificationConfig": config}
        )
        assert [(await failure(call)).code for call in (old, new)] == [code, code]
        assert (await caller_at(prefix).card())["capabilities"]["pushNotifications"] is (prefix == "push")
    assert site.sql("SELECT count(*) FROM mekik_django_a2atask") == before


@pytest.mark.parametrize(
    ("url", "allowed"),
    [
        ("https://hooks.example/a2a", True),
        ("HTTPS://Hooks.Example:443/a2a/1?x=y", True),
        ("https://hooks.example/a2a-other", False),
        ("https://hooks.example/a2a/../admin", False),
        ("https://hooks.example/a2a/%2E%2e/admin", False),
        ("https://hooks.example.evil.example/a2a", False),
        ("https://hooks.example@evil.example/a2a", False),
        ("https://hooks.example:8443/a2a", False),
        ("https://hooks.example:x/a2a", False),
        ("http://hooks.example/a2a", False),
        ("https://hooks.example/a2a/\n", False),
        ("https://hoo\u212as.example/a2a", False),
    ],
)
def test_a_prefix_fixes_the_origin_and_whole_segments_of_the_path(url, allowed):
    assert (url in AllowedUrls(["https://hooks.example/a2a/"])) is allowed


@pytest.mark.parametrize("push", ["https://hooks.example", ["hooks.example"], ["https://"], True])
def test_prefixes_that_name_no_origin_are_refused(push):
    with pytest.raises(ImproperlyConfigured, match="push takes a list"):
        AllowedUrls(push)
