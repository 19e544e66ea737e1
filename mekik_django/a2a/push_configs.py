"""Where a caller wants its task's notifications, and whether they may go there.

A configuration is kept in the shape of version 0.3, with the `version` that its notifications are in.
"""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any
from urllib.parse import unquote, urlsplit

from django.core.exceptions import ImproperlyConfigured

from mekik_django.doors.door import Json
from mekik_django.doors.rpc import invalid, quote, without_none
from mekik_django.engine.rules.draft import Draft
from mekik_django.engine.rules.records import TaskRecord
from mekik_django.protocol.wire import clean_id

MAX_PER_TASK = 10

_URL = re.compile(r"https?://[a-z0-9.:\[\]_-]+([/?][!-\[\]-~]{0,2000})?", re.IGNORECASE | re.ASCII)
_HEADER_VALUE = re.compile(r"[ -~]{0,8000}")


class AllowedUrls:
    """The URL prefixes of `a2a_urls(push=...)`. A prefix fixes the scheme, the host and the port."""

    def __init__(self, prefixes: Sequence[str]) -> None:
        parts = list(map(_parts, prefixes)) if isinstance(prefixes, list | tuple) else [None]
        if None in parts:
            raise ImproperlyConfigured(
                f"push takes a list such as ['https://hooks.example/a2a/'], not {prefixes!r}"
            )
        self._prefixes = [each for each in parts if each]

    def __bool__(self) -> bool:
        return bool(self._prefixes)

    def __contains__(self, url: object) -> bool:
        parts = _parts(url)
        return parts is not None and any(parts[: len(prefix)] == prefix for prefix in self._prefixes)


def _parts(url: object) -> list[Any] | None:
    """The URL as a list: its origin, and then each segment of its path.

    Returns `None` for an unusual URL, such as one with `..` or a user name, since it could reach another
    place than its prefix suggests.
    """
    if not (isinstance(url, str) and _URL.fullmatch(url)):
        return None
    try:
        split = urlsplit(url)
        origin = split.scheme, split.hostname, split.port or {"http": 80, "https": 443}[split.scheme]
    except ValueError:
        return None
    if any(segment.startswith("..") for segment in re.split(r"[/\\]", unquote(split.path))):
        return None
    return [origin, *split.path.removesuffix("/").split("/")[1:]]


def parse_config(given: Any, allowed: AllowedUrls, version: str) -> Json:
    """A caller's push config in the shape in which it is stored. Raises `RpcError` if it is invalid."""
    if not isinstance(given, dict) or not isinstance(given.get("url"), str):
        raise invalid("a push notification config needs a `url` (string)")
    if given["url"] not in allowed:
        raise invalid(f"this agent does not push notifications to {quote(given['url'][:200])}")
    if given.get("id") not in (None, "") and not clean_id(given["id"]):
        raise invalid("a push notification config's `id` must be 1 to 200 printable characters")
    in_headers, authentication = [given.get("token")], given.get("authentication")
    match authentication:
        case None:
            pass
        case {"schemes": [str(), *_] as schemes}:
            authentication = without_none(schemes=schemes, credentials=authentication.get("credentials"))
            in_headers += [*schemes, authentication.get("credentials")]
        case _:
            raise invalid("a push notification config's `authentication` needs a scheme")
    if not all(
        each is None or (isinstance(each, str) and _HEADER_VALUE.fullmatch(each)) for each in in_headers
    ):
        raise invalid("a push notification's token, scheme and credentials must be printable ASCII")
    fields = {name: given.get(name) or None for name in ("id", "url", "token")}
    return without_none(**fields, authentication=authentication, version=version)


def with_config(draft: Draft, task: TaskRecord, config: Json | None) -> TaskRecord:
    """The task with this config added. A config with no id takes the task's, and replaces any that has it."""
    if config is None:
        return task
    config = {"id": task.id, **config}
    configs = {**task.data.get("push", {}), config["id"]: config}
    if len(configs) > MAX_PER_TASK:
        raise invalid(f"a task has at most {MAX_PER_TASK} push notification configs")
    draft.conversation.pushes = draft.active = True
    return replace(task, data={**task.data, "push": configs})


def without_config(task: TaskRecord, config_id: str) -> TaskRecord:
    configs = {id: config for id, config in task.data.get("push", {}).items() if id != config_id}
    return replace(task, data={**task.data, "push": configs})


def shown(config: Json) -> Json:
    """The config as a caller reads it back: without the credentials, which only the receiver may get."""
    schemes = config.get("authentication", {}).get("schemes")
    fields = {name: config.get(name) for name in ("id", "url", "token")}
    return without_none(**fields, authentication=schemes and {"schemes": schemes})
