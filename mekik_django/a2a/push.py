"""Sending one push notification from the outbox."""

from dataclasses import replace
from typing import Any
from urllib.error import HTTPError
from urllib.request import HTTPRedirectHandler, Request, build_opener

from mekik_django.a2a import state
from mekik_django.a2a.dialects import DIALECTS
from mekik_django.doors.door import Json
from mekik_django.engine.ports import Storage
from mekik_django.engine.rules.outbox import push_target
from mekik_django.engine.rules.records import Delivery
from mekik_django.protocol.wire import encode

TIMEOUT_SECONDS = 10


class _NoRedirects(HTTPRedirectHandler):
    """A redirect could lead to a URL that is not allowed, so it counts as a failed attempt."""

    def redirect_request(self, *args: Any, **kwargs: Any) -> None:
        return None


def send(delivery: Delivery, storage: Storage) -> None:
    """Post the task as it was when the delivery was written. This blocks.

    Raises unless the receiver answers with 2xx. Sends nothing if the task or the config has been deleted.
    """
    data = delivery.data
    task, conversation = storage.tasks.get(data["task"]), storage.conversations.get(delivery.conversation_id)
    if task is None or conversation is None:
        return
    for config_id, config in task.data["push"].items():
        if push_target(task.id, config_id) == delivery.target:
            then = state.as_of(
                storage,
                replace(task, status=data["status"], updated=data["time"]),
                replace(conversation, turn=data["turn"], revision=data["revision"]),
            )
            if then.task.status == "interrupted":
                then = replace(then, pending=state.without_waits(then.turns[-1][1].pending))
            _post(config, DIALECTS[config["version"]].write_event(then.render(history_length=0)))


def _post(config: Json, body: Json) -> None:
    headers = {"Content-Type": "application/json"}
    if "token" in config:
        headers["X-A2A-Notification-Token"] = config["token"]
    if (authentication := config.get("authentication", {})).get("credentials"):
        headers["Authorization"] = f"{authentication['schemes'][0]} {authentication['credentials']}"
    request = Request(config["url"], encode(body).encode(), headers)
    try:
        build_opener(_NoRedirects).open(request, timeout=TIMEOUT_SECONDS).close()
    except HTTPError as error:
        error.close()
        raise
