"""The two versions of A2A's JSON-RPC binding.

The rest of this package uses the shapes of version 0.3. A dialect's `read` methods turn a request into those
shapes, and its `write` methods turn a result into the caller's version.
"""

from collections.abc import Mapping
from typing import Any, ClassVar

from mekik_django.a2a import errors
from mekik_django.doors.door import Json
from mekik_django.doors.rpc import Result, RpcError, invalid, without_none

_ROLES = {"ROLE_USER": "user", "ROLE_AGENT": "agent"}
_EVENTS = {
    "task": "task",
    "message": "message",
    "status-update": "statusUpdate",
    "artifact-update": "artifactUpdate",
}


class Dialect:
    """Version 0.3."""

    #: For each JSON-RPC method, our name for its operation, which is the same in both versions.
    operations: ClassVar[Mapping[str, str]] = {
        "message/send": "send",
        "message/stream": "stream",
        "tasks/get": "get",
        "tasks/cancel": "cancel",
        "tasks/resubscribe": "subscribe",
        **{
            f"tasks/pushNotificationConfig/{verb}": f"{verb} push"
            for verb in ("set", "get", "list", "delete")
        },
    }
    version: ClassVar[str] = "0.3"
    push_error: ClassVar[int] = errors.UNSUPPORTED_OPERATION
    #: Whether a wrong `contextId` is refused rather than replaced, and whether answering or subscribing to a
    #: task that has ended is an "unsupported operation".
    strict: ClassVar[bool] = False
    #: Whether a streaming method sends its error as an event. Clients of 0.3 can read nothing else from one.
    streams_errors: ClassVar[bool] = True

    def read(self, params: Json) -> Json:
        return params

    def read_push(self, params: Json) -> tuple[Any, Any, Any]:
        """The task's id, the config's id and the config, as far as a push method's parameters have them."""
        task_id = params.get("taskId", params.get("id"))
        return task_id, params.get("pushNotificationConfigId"), params.get("pushNotificationConfig")

    def write_push(self, task_id: str, config: Json) -> Json:
        return {"taskId": task_id, "pushNotificationConfig": config}

    def write_push_list(self, configs: list[Json]) -> Result:
        return configs

    def write_nothing(self) -> Result:
        return None

    def write_task(self, task: Json) -> Json:
        return _objects_only(task)

    def write_event(self, event: Json) -> Json:
        """The result of a send, or one event of a stream."""
        return _objects_only(event)

    def write_error(self, error: RpcError) -> RpcError:
        return error


class Dialect1(Dialect):
    """Version 1.0."""

    operations = {
        "SendMessage": "send",
        "SendStreamingMessage": "stream",
        "GetTask": "get",
        "ListTasks": "list",
        "CancelTask": "cancel",
        "SubscribeToTask": "subscribe",
        "GetExtendedAgentCard": "card",
        "CreateTaskPushNotificationConfig": "set push",
        "GetTaskPushNotificationConfig": "get push",
        "ListTaskPushNotificationConfigs": "list push",
        "DeleteTaskPushNotificationConfig": "delete push",
    }
    version = "1.0"
    push_error = errors.PUSH_NOTIFICATION_NOT_SUPPORTED
    strict = True
    streams_errors = False

    def read(self, params: Json) -> Json:
        params = _camel(params)
        if isinstance(params.get("message"), dict):
            params["message"] = _read_message(_camel(params["message"]))
        if isinstance(params.get("configuration"), dict):
            options = _camel(params["configuration"])
            options["pushNotificationConfig"] = _read_config(options.get("taskPushNotificationConfig"))
            if not isinstance(options.get("returnImmediately"), bool | None):
                raise invalid("`configuration.returnImmediately` must be true or false")
            params["configuration"] = {**options, "blocking": not options.get("returnImmediately")}
        return params

    def read_push(self, params: Json) -> tuple[Any, Any, Any]:
        return params.get("taskId"), params.get("id"), _read_config(params)

    def write_push(self, task_id: str, config: Json) -> Json:
        authentication = config.get("authentication")
        scheme = authentication and {"scheme": authentication["schemes"][0]}
        return without_none(**{**config, "authentication": scheme}, taskId=task_id)

    def write_push_list(self, configs: list[Json]) -> Result:
        return {"configs": configs, "nextPageToken": ""}

    def write_nothing(self) -> Result:
        return {}

    def write_task(self, task: Json) -> Json:
        return _write(task)

    def write_event(self, event: Json) -> Json:
        return {_EVENTS[event["kind"]]: _write(event)}

    def write_error(self, error: RpcError) -> RpcError:
        if reason := errors.REASONS.get(error.code):
            info = {"@type": "type.googleapis.com/google.rpc.ErrorInfo", "domain": "a2a-protocol.org"}
            error.data = [{**info, "reason": reason}]
        elif isinstance(error.data, dict):
            violations = [
                {"field": name, "description": " ".join(found)}
                for name, found in error.data["errors"].items()
            ]
            error.data = [
                {"@type": "type.googleapis.com/google.rpc.BadRequest", "fieldViolations": violations}
            ]
        return error


DIALECTS = {"1.0": Dialect1(), "0.3": Dialect()}


def state_1_0(state: str) -> str:
    return f"TASK_STATE_{state.upper().replace('-', '_')}"


def _camel(fields: Json) -> Json:
    """The fields with camelCase names. Version 1.0 also lets a sender use the .proto file's snake_case."""
    renamed = {}
    for name, value in fields.items():
        first, *rest = name.split("_")
        renamed[first + "".join(map(str.capitalize, rest))] = value
    return renamed


def _read_message(message: Json) -> Json:
    role, parts = message.get("role"), message.get("parts")
    if not isinstance(role, str) or role not in _ROLES:
        raise invalid('`message.role` must be "ROLE_USER" or "ROLE_AGENT"')
    if not message.get("messageId"):
        raise invalid("`message.messageId` is required")
    if isinstance(parts, list):
        parts = [_read_part(_camel(part)) if isinstance(part, dict) else part for part in parts]
    return {**message, "role": _ROLES[role], "parts": parts}


def _read_config(config: Any) -> Any:
    if not (isinstance(config, dict) and isinstance(authentication := config.get("authentication"), dict)):
        return config
    read = {**authentication, "schemes": [authentication.get("scheme")]} if authentication else None
    return {**config, "authentication": read}


def _read_part(part: Json) -> Json:
    metadata = {"metadata": part.get("metadata")}
    match [name for name in ("text", "data", "raw", "url") if part.get(name) is not None]:
        case ["text" | "data" as kind]:
            return {"kind": kind, kind: part[kind], **metadata}
        case ["raw" | "url"]:
            file = {"bytes": part.get("raw"), "uri": part.get("url")}
            about = {"name": part.get("filename"), "mimeType": part.get("mediaType")}
            return {"kind": "file", "file": file | about, **metadata}
    return {}


def _write(value: Json) -> Json:
    """A task, an event or a piece of one, in the shape of 1.0. Data and metadata are left as they are."""
    written: Json = {}
    for name, item in value.items():
        match name:
            case "kind" | "final":
                pass
            case "state":
                written[name] = state_1_0(item)
            case "role":
                written[name] = f"ROLE_{item.upper()}"
            case "status" | "message" | "artifact":
                written[name] = _write(item)
            case "history" | "artifacts" | "parts":
                written |= {name: [_write(each) for each in item]} if item else {}
            case "file":
                written |= without_none(
                    raw=item.get("bytes"),
                    url=item.get("uri"),
                    filename=item.get("name"),
                    mediaType=item.get("mimeType"),
                )
            case _:
                written[name] = item
    return written


def _objects_only(value: Json) -> Json:
    """In 0.3 a data part holds an object, so any other value that a caller sent is shown inside one."""

    def part(given: Json) -> Json:
        data: Any = given.get("data", {})
        return given if isinstance(data, dict) else {**given, "data": {"value": data}}

    if "history" not in value:
        return value
    history = [{**message, "parts": list(map(part, message["parts"]))} for message in value["history"]]
    return {**value, "history": history}
