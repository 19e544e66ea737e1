"""Serves a door: a guarded POST of JSON, answered with JSON or with server-sent events."""

from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from contextlib import aclosing
from typing import Any, Literal, NamedTuple

from django.conf import settings
from django.core.exceptions import DisallowedHost, RequestDataTooBig
from django.db import transaction
from django.http import HttpRequest, HttpResponse, HttpResponseBase, StreamingHttpResponse
from django.urls import URLPattern, path
from django.utils.cache import add_never_cache_headers

from mekik_django.access.identity import origin_is_trusted
from mekik_django.access.visitors import remember_visitor
from mekik_django.app import MekikApp, mount
from mekik_django.conf import mekik_settings
from mekik_django.doors.door import Body, BodyStream, Caller, Door, Envelope, HttpError, Policy, read_json
from mekik_django.doors.guard import caller_of, leave_request_thread
from mekik_django.engine.logs import about
from mekik_django.engine.tracing import caused_by
from mekik_django.engine.worker.serving import serve, worker_for
from mekik_django.protocol.wire import encode


class Action(NamedTuple):
    """An extra route below a door's endpoint. It takes no body, and `respond` works like `Door.respond`."""

    route: str
    method: Literal["GET", "POST"]
    respond: Callable[[Any, Caller, Envelope], Awaitable[Body | BodyStream | None]]


def endpoint_urls(route: str, door: Door, policy: Policy, actions: Sequence[Action] = ()) -> list[URLPattern]:
    """The door's URL patterns, each with and without a final slash.

    Clients differ in whether they add the slash, and a redirect would lose the body of a POST.
    """

    def view_for(action: Action | None) -> Any:
        async def endpoint(request: HttpRequest, **kwargs: Any) -> HttpResponseBase:
            with about(door.app.name, ""), caused_by(request.headers):
                return await _respond(request, door, policy, action, kwargs)

        return door_view(endpoint, door.app)

    view = view_for(None)
    view.mekik_door, view.mekik_policy = door, policy
    mount(door.app)
    route = route.strip("/")
    views = {route: view, **{f"{route}/{action.route}".lstrip("/"): view_for(action) for action in actions}}
    return [
        path(spelling, view)
        for route, view in views.items()
        for spelling in ([route, f"{route}/"] if route else [""])
    ]


def door_view(view: Callable[..., Any], app: MekikApp) -> Any:
    """Exempt the view, and mark it with its app so that the system checks find it in the URLconf."""
    marked = exempt(view)
    marked.mekik_app = app
    return marked


def exempt(view: Callable[..., Any]) -> Any:
    """Exempt a view from `ATOMIC_REQUESTS`, from the CSRF middleware and from `LoginRequiredMiddleware`.

    Django refuses to run an async view in a request's transaction, and our views check their callers
    themselves.
    """
    marked: Any = view
    for alias in settings.DATABASES:
        marked = transaction.non_atomic_requests(using=alias)(marked)
    # As in any DRF view: `SessionAuthentication` makes the CSRF check, and the permissions ask for a login.
    marked.csrf_exempt = True
    marked.login_required = False
    return marked


def json_response(body: Any, status: int = 200, headers: dict[str, str] | None = None) -> HttpResponse:
    return HttpResponse(encode(body), content_type="application/json", status=status, headers=headers)


async def _respond(
    request: HttpRequest, door: Door, policy: Policy, action: Action | None, route: Mapping[str, Any]
) -> HttpResponseBase:
    document = caller = None
    envelope = Envelope(request.headers)
    response: HttpResponseBase
    try:
        _check_sender(request, door)
        if request.method in door.idle_methods:
            return HttpResponse()
        envelope = Envelope(request.headers, request.GET.dict(), route)
        if action and request.method != action.method:
            raise HttpError(405, f"this route takes a {action.method}", "malformed", {"Allow": action.method})
        document = None if action else _document(request, door)
        caller = await caller_of(request, document, envelope, door, policy)
        worker = serve(door.service.app) if caller.lasting else worker_for(door.service.app)
        answer = await (action or door).respond(document, caller, envelope)
        if not caller.lasting:
            # The event loop ends with the request, and would take unsent signals with it.
            await worker.hub.wait_for_signals()
        response = _response(answer, door, document, envelope)
    except Exception as raised:
        error = door.as_http_error(raised)
        status, body = door.describe_error(error, document, envelope)
        response = json_response(body, status, error.headers)
    if action:
        add_never_cache_headers(response)
    elif door.has_visitors and caller and caller.anonymous:
        # An action does not set the cookie. A page may send several actions at once, and without a cookie
        # each would be given a different new visitor.
        remember_visitor(response, caller.owner)
    return response


def _response(
    answer: Body | BodyStream | None, door: Door, document: Any, envelope: Envelope
) -> HttpResponseBase:
    if answer is None:
        return HttpResponse(status=door.empty_status)
    if isinstance(answer, dict | list):
        return json_response(answer)
    return StreamingHttpResponse(
        _events(answer, door, document, envelope),
        content_type="text/event-stream",
        headers={"Cache-Control": "no-cache", "X-Accel-Buffering": "no", **door.stream_headers},
    )


def _check_sender(request: HttpRequest, door: Door) -> None:
    try:
        # An `Origin` that matches `Host` proves nothing until `Host` is known to be ours (DNS rebinding).
        request.get_host()
    except DisallowedHost:
        raise HttpError(400, "the Host header is not in ALLOWED_HOSTS") from None
    if door.checks_origin and not origin_is_trusted(request.headers):
        raise HttpError(403, "the Origin is neither this site nor in CSRF_TRUSTED_ORIGINS")


def _document(request: HttpRequest, door: Door) -> Any:
    if request.method != "POST":
        allowed = {"Allow": ", ".join(("POST", *door.idle_methods))}
        raise HttpError(405, f"send {door.takes} by POST", "malformed", allowed)
    try:
        body = request.body
    except RequestDataTooBig:
        body = None
    if body is None or (door.max_body_bytes and len(body) > door.max_body_bytes):
        limit = min(filter(None, [door.max_body_bytes, settings.DATA_UPLOAD_MAX_MEMORY_SIZE]))
        raise HttpError(413, f"the body is larger than {limit} bytes", "malformed")
    # This guards against CSRF. Another site's page can post a form's content types freely, but must ask the
    # server (with a CORS preflight) before it posts JSON.
    if request.content_type not in ("application/json", "application/a2a+json"):
        raise HttpError(415, "Content-Type must be application/json", "media_type")
    return read_json(body, mekik_settings().max_depth)


async def _events(stream: BodyStream, door: Door, document: Any, envelope: Envelope) -> AsyncIterator[str]:
    try:
        async with aclosing(stream):
            await leave_request_thread()
            async for event in stream:
                yield ": waiting\n\n" if event is None else f"data: {encode(event)}\n\n"
    except Exception as raised:
        _, body = door.describe_error(door.as_http_error(raised), document, envelope)
        yield f"data: {encode(body)}\n\n"
    if door.stream_end:
        yield f"data: {door.stream_end}\n\n"
