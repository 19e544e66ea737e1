"""A view for a load balancer or an orchestrator: `path("health/", health)`."""

import asyncio
import logging
from typing import Any

from django.core.handlers.asgi import ASGIRequest
from django.http import HttpRequest, HttpResponse
from django.views.decorators.cache import never_cache

from mekik_django.app import environment
from mekik_django.doors.endpoint import exempt
from mekik_django.engine.app import App, Options
from mekik_django.engine.worker.serving import mounted, worker_for
from mekik_django.lifespan import start_serving

__all__ = ["health"]

logger = logging.getLogger("mekik_django")


@exempt
@never_cache
async def health(request: HttpRequest, **kwargs: Any) -> HttpResponse:
    """200 if this process can serve conversations, and 503 if not. Only the log is told why."""
    if isinstance(request, ASGIRequest):
        start_serving()
    # A process that serves only the admin has no app, and needs the database all the same.
    apps = list(mounted.values()) or [App("", environment, Options(graph=None))]
    workers = {worker_for(app) for app in apps}
    found = await asyncio.gather(
        *(each.checkup.troubles(environment.settings.poll_seconds) for each in workers)
    )
    troubles = [trouble for each in found for trouble in each]
    troubles += [f"the pool {name!r} is full" for name in environment.full_pools()]
    if troubles:
        logger.warning("The health check fails: %s", "; ".join(troubles))
    status, text = (503, "unavailable\n") if troubles else (200, "ok\n")
    return HttpResponse(text, content_type="text/plain", status=status)
