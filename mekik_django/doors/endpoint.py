"""A door over HTTP: one JSON-RPC message in, and a response or a stream of them out (PROTOCOL.md §13)."""

import logging
from collections.abc import AsyncIterator, Callable
from contextlib import aclosing
from typing import Any

from django.conf import settings
from django.core.exceptions import DisallowedHost, RequestDataTooBig
from django.db import transaction
from django.http import HttpRequest, HttpResponse, HttpResponseBase, StreamingHttpResponse
from django.urls import URLPattern, path

from mekik_django.access.identity import origin_is_trusted
from mekik_django.app import MekikApp, mount
from mekik_django.conf import mekik_settings
from mekik_django.doors import rpc
from mekik_django.doors.door import Door, Envelope, Stream
from mekik_django.doors.guard import caller_of, refusal
from mekik_django.doors.policy import Policy
from mekik_django.doors.rpc import RpcError
from mekik_django.engine.worker.serving import serve, worker_for
from mekik_django.protocol.errors import RateLimited
from mekik_django.protocol.ids import mint_reference
from mekik_django.protocol.wire import encode

logger = logging.getLogger("mekik_django")

MAX_BODY_BYTES = 1024 * 1024


def endpoint_urls(route: str, door: Door, policy: Policy) -> list[URLPattern]:
    """The endpoint with and without a slash: clients add one or not, and a redirect would lose the POST."""

    async def endpoint(request: HttpRequest, **kwargs: Any) -> HttpResponseBase:
        return await _respond(request, door, policy)

    view = door_view(endpoint, door.app)
    view.mekik_door, view.mekik_policy = door, policy
    mount(door.app)
    route = route.strip("/")
    return [path(spelling, view) for spelling in ([route, f"{route}/"] if route else [""])]


def door_view(view: Callable[..., Any], app: MekikApp) -> Any:
    """Exempt a view from the site-wide rules that it cannot live under, or replaces with its own."""
    marked: Any = view
    for alias in settings.DATABASES:
        marked = transaction.non_atomic_requests(using=alias)(marked)
    # As in any DRF view: `SessionAuthentication` makes the CSRF check, and the permissions ask for a login.
    marked.csrf_exempt = True
    marked.login_required = False
    marked.mekik_app = app
    return marked


def json_response(body: Any, status: int = 200, headers: dict[str, str] | None = None) -> HttpResponse:
    return HttpResponse(encode(body), content_type="application/json", status=status, headers=headers)


async def _respond(request: HttpRequest, door: Door, policy: Policy) -> HttpResponseBase:
    document = None
    envelope = Envelope(request.headers)
    try:
        _check_sender(request, door)
        if request.method in door.idle_methods:
            return HttpResponse()
        envelope = Envelope(request.headers, request.GET.dict())
        document = rpc.read_body(_body(request, door), mekik_settings().max_depth)
        caller = await caller_of(request, document, door, policy)
        call = rpc.parse_call(document)
        if call is None:
            return HttpResponse(status=202)
        worker = serve(door.service.app) if caller.lasting else worker_for(door.service.app)
        result = await door.answer(call, caller, envelope)
        if not caller.lasting:
            await worker.hub.wait_for_signals()
        if isinstance(result, dict):
            return json_response(rpc.success(document, result))
        return StreamingHttpResponse(
            _events(result, door, document, envelope),
            content_type="text/event-stream",
            headers={"Cache-Control": "no-cache", "X-Accel-Buffering": "no"},
        )
    except Exception as raised:
        error = door.explain(_as_rpc_error(raised, door), document, envelope)
        return json_response(rpc.failure(document, error), error.status, error.headers)


def _check_sender(request: HttpRequest, door: Door) -> None:
    try:
        # An `Origin` that matches `Host` proves nothing until `Host` is known to be ours (DNS rebinding).
        request.get_host()
    except DisallowedHost:
        raise refusal(400, "the Host header is not in ALLOWED_HOSTS") from None
    if door.checks_origin and not origin_is_trusted(request.headers):
        raise refusal(403, "the Origin is neither this site nor in CSRF_TRUSTED_ORIGINS")


def _body(request: HttpRequest, door: Door) -> bytes:
    if request.method != "POST":
        allowed = {"Allow": ", ".join(("POST", *door.idle_methods))}
        raise RpcError(rpc.INVALID_REQUEST, "send a JSON-RPC message by POST", status=405, headers=allowed)
    try:
        body = request.body
    except RequestDataTooBig:
        body = None
    if body is None or len(body) > MAX_BODY_BYTES:
        limit = min(MAX_BODY_BYTES, settings.DATA_UPLOAD_MAX_MEMORY_SIZE or MAX_BODY_BYTES)
        raise RpcError(rpc.INVALID_REQUEST, f"the body is larger than {limit} bytes", status=413)
    # Another site's page can send any other type without the browser asking first.
    if request.content_type not in ("application/json", "application/a2a+json"):
        raise RpcError(door.wrong_content_type, "Content-Type must be application/json", status=415)
    return body


async def _events(stream: Stream, door: Door, document: Any, envelope: Envelope) -> AsyncIterator[str]:
    try:
        async with aclosing(stream):
            async for result in stream:
                yield ": waiting\n\n" if result is None else _event(rpc.success(document, result))
    except Exception as raised:
        yield _event(rpc.failure(document, door.explain(_as_rpc_error(raised, door), document, envelope)))


def _event(response: rpc.Json) -> str:
    return f"data: {encode(response)}\n\n"


def _as_rpc_error(error: Exception, door: Door) -> RpcError:
    if isinstance(error, RpcError):
        return error
    if isinstance(error, RateLimited):
        return refusal(429, error)
    reference = mint_reference()
    logger.error("Error %s at the %s door of the app %r", reference, door.kind, door.app.name, exc_info=error)
    shown = str(error) if settings.DEBUG else ""
    return RpcError(rpc.INTERNAL_ERROR, shown or f"the server failed (reference {reference})")
