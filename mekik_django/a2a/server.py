"""A2A's methods. The two versions share no method name, so the name says which one a caller speaks."""

from collections.abc import Sequence
from contextlib import aclosing
from functools import partial
from typing import Any

from django.core.exceptions import ImproperlyConfigured

from mekik_django.a2a import errors, streams
from mekik_django.a2a.dialects import DIALECTS, Dialect
from mekik_django.a2a.incoming import parse_message
from mekik_django.a2a.listing import list_tasks
from mekik_django.a2a.push_configs import AllowedUrls, parse_config, shown, with_config, without_config
from mekik_django.a2a.tasks import Tasks
from mekik_django.app import MekikApp
from mekik_django.doors.door import Caller, Envelope, Json, Stream
from mekik_django.doors.rpc import Call, Result, RpcDoor, RpcError, invalid, quote, unknown_method
from mekik_django.protocol.errors import NotFound


class A2aServer(RpcDoor):
    kind = "a2a"
    wrong_content_type = errors.CONTENT_TYPE_NOT_SUPPORTED

    def __init__(
        self,
        app: MekikApp,
        *,
        versions: Sequence[str],
        streaming: bool,
        anonymous_user_id: str = "a2a",
        push: Sequence[str] = (),
    ) -> None:
        super().__init__(app, anonymous_user_id)
        if not versions or not set(versions) <= DIALECTS.keys():
            raise ImproperlyConfigured(
                f"versions takes a list of one or both of {list(DIALECTS)}, not {versions!r}"
            )
        #: The newest first, which is how a card states its preference.
        self.versions = [version for version in DIALECTS if version in versions]
        self._streaming = streaming
        self._push_urls = AllowedUrls(push)

    async def answer(self, call: Call, caller: Caller, envelope: Envelope) -> Result | Stream:
        wanted = _version(envelope)
        if wanted and wanted not in self.versions:
            reason = f"A2A version {quote(wanted)} is not supported; use {' or '.join(self.versions)}"
            raise RpcError(errors.VERSION_NOT_SUPPORTED, reason)
        dialect = self._dialect_of(call.method)
        if dialect is None:
            raise unknown_method(call.method)
        operation = dialect.operations[call.method]
        self._require_support(call.method, operation, dialect, caller)
        try:
            return await self._run(operation, dialect.read(call.params), caller, dialect)
        except RpcError as error:
            if operation in ("stream", "subscribe") and dialect.streams_errors:
                return _failing(error)
            raise

    async def _run(self, operation: str, params: Json, caller: Caller, dialect: Dialect) -> Result | Stream:
        tasks = Tasks(self.service, caller, dialect)
        try:
            if operation in ("send", "stream"):
                return await _send(
                    params, self._push_config(params, dialect), tasks, dialect, stream=operation == "stream"
                )
            if operation.endswith(" push"):
                return await self._manage_push(operation, params, tasks, dialect)
            return await _perform(operation, params, tasks, dialect)
        except NotFound:
            raise _deleted() from None

    def explain(self, error: RpcError, document: Any, envelope: Envelope) -> RpcError:
        method = document.get("method") if isinstance(document, dict) else None
        dialect = self._dialect_of(method) if isinstance(method, str) else None
        return (dialect or DIALECTS.get(_version(envelope)) or DIALECTS["0.3"]).write_error(error)

    def _dialect_of(self, method: str) -> Dialect | None:
        return next((DIALECTS[v] for v in self.versions if method in DIALECTS[v].operations), None)

    def _push_config(self, params: Json, dialect: Dialect) -> Json | None:
        """The push config that came with a message, if there is one."""
        options = params.get("configuration")
        if not (isinstance(options, dict) and (given := options.get("pushNotificationConfig"))):
            return None
        if not self._push_urls:
            raise RpcError(errors.PUSH_NOTIFICATION_NOT_SUPPORTED, "this agent does not push notifications")
        return parse_config(given, self._push_urls, dialect.version)

    async def _manage_push(self, operation: str, params: Json, tasks: Tasks, dialect: Dialect) -> Result:
        task_id, config_id, given = dialect.read_push(params)
        if not (isinstance(task_id, str) and task_id and isinstance(config_id, str | None)):
            raise invalid("the task's id (string) is required, and a config's id must be a string")
        current = await tasks.get(task_id)
        configs = current.task.data.get("push", {})
        if operation == "list push":
            return dialect.write_push_list([dialect.write_push(task_id, shown(c)) for c in configs.values()])
        if operation == "delete push":
            await tasks.change(current, lambda draft, task: without_config(task, config_id or task_id))
            return dialect.write_nothing()
        if operation == "set push":
            config = {"id": task_id, **parse_config(given, self._push_urls, dialect.version)}
            await tasks.change(current, partial(with_config, config=config))
        elif not (config := configs.get(config_id or next(iter(configs), ""))):
            raise RpcError(
                errors.TASK_NOT_FOUND, f"task {quote(task_id)} has no such push notification config"
            )
        return dialect.write_push(task_id, shown(config))

    def _require_support(self, method: str, operation: str, dialect: Dialect, caller: Caller) -> None:
        if operation.endswith(" push") and not self._push_urls:
            raise RpcError(
                dialect.push_error, f"{method} is not supported: this agent does not push notifications"
            )
        if operation == "card":
            raise _unsupported(method, "this agent has no extended card")
        if operation in ("stream", "subscribe"):
            if not self._streaming:
                raise _unsupported(method, "this agent does not stream")
            if not caller.lasting:
                raise _unsupported(method, "streaming needs an ASGI server, and this one is WSGI")


async def _perform(operation: str, params: Json, tasks: Tasks, dialect: Dialect) -> Json | Stream:
    history_length = _history_length(params)
    if operation == "list":
        return await list_tasks(tasks, params, history_length)
    task_id = params.get("id")
    if not isinstance(task_id, str) or not task_id:
        raise invalid("`id` (string) is required")
    current = await (tasks.cancel(task_id) if operation == "cancel" else tasks.get(task_id))
    if operation != "subscribe":
        return dialect.write_task(current.render(history_length))
    if current.ended and dialect.strict:
        raise RpcError(
            errors.UNSUPPORTED_OPERATION, f"task {quote(task_id)} is {current.name} and has no more events"
        )
    return _written(streams.events(tasks, current, history_length, past_pause=True), dialect)


async def _send(
    params: Json, push: Json | None, tasks: Tasks, dialect: Dialect, *, stream: bool
) -> Json | Stream:
    message = parse_message(params.get("message"))
    options = params.get("configuration") or {}
    if not isinstance(options, dict) or not isinstance(options.get("blocking"), bool | None):
        raise invalid("`configuration` must be an object, and its `blocking` true or false")
    history_length = _history_length(options)
    waits = options.get("blocking") is not False
    if not waits and not tasks.caller.lasting:
        raise _unsupported("a call that does not wait", "it needs an ASGI server, and this one is WSGI")
    current = await tasks.send(message, push)
    if stream:
        return _written(streams.events(tasks, current, history_length, past_pause=False), dialect)
    if waits:
        current = await tasks.wait(current)
    return dialect.write_event(current.bare_message() or current.render(history_length))


async def _written(events: Stream, dialect: Dialect) -> Stream:
    try:
        async with aclosing(events):
            async for event in events:
                yield event and dialect.write_event(event)
    except NotFound:
        raise _deleted() from None


async def _failing(error: RpcError) -> Stream:
    """A stream whose only event is this error."""
    yield None  # Without a `yield`, this would be no generator.
    raise error


def _history_length(holder: Json) -> int | None:
    length = holder.get("historyLength")
    if length is None:
        return None
    if not isinstance(length, int | float) or isinstance(length, bool) or length != int(length):
        raise invalid("`historyLength` must be an integer")
    if length < 0:
        raise invalid("`historyLength` must not be negative")
    return int(length)


def _version(envelope: Envelope) -> str:
    """The major and minor version that the caller asked for, if any."""
    given = envelope.headers.get("a2a-version") or envelope.query.get("A2A-Version", "")
    return ".".join(given.strip().split(".")[:2])


def _unsupported(what: str, why: str) -> RpcError:
    return RpcError(errors.UNSUPPORTED_OPERATION, f"{what} is not supported: {why}")


def _deleted() -> RpcError:
    return RpcError(errors.TASK_NOT_FOUND, "the task was deleted with its conversation")
