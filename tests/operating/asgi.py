"""A refund desk with OpenTelemetry's SDK, which keeps all in memory. `telemetry/` hands it out."""

import asyncio
import json
import os
from datetime import timedelta
from pathlib import Path

import django
from channels.routing import ProtocolTypeRouter
from django.contrib import admin
from django.core.asgi import get_asgi_application
from django.http import JsonResponse
from django.urls import path
from opentelemetry import metrics, trace
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

django.setup()

from mekik_django.agents import Approval, Policy, Tool  # noqa: E402
from mekik_django.consumers import MekikConsumer  # noqa: E402
from mekik_django.testing import ScriptedChatModel  # noqa: E402
from mekik_django.usage import Budget  # noqa: E402
from tests.agents.support import agent_app  # noqa: E402

FOLDER = Path(os.environ["MEKIK_TEST_FOLDER"])

spans, readings = InMemorySpanExporter(), InMemoryMetricReader()
trace.set_tracer_provider(provider := TracerProvider())
provider.add_span_processor(SimpleSpanProcessor(spans))
metrics.set_meter_provider(MeterProvider([readings]))


def refund(order: str) -> str:
    """Refund an order."""
    return f"refunded {order}"


async def stall() -> str:
    """Wait for the file `go`."""
    while not (FOLDER / "go").exists():
        await asyncio.sleep(0.05)
    return "waited"


def script(messages):
    if messages[-1].type == "tool":
        return f"It is done: {messages[-1].text}"
    if (order := messages[-1].text.partition("refund ")[2]) != "":
        return ScriptedChatModel.call("refund", order=order)
    return ScriptedChatModel.call("stall") if messages[-1].text == "stall" else "Hello there"


def telemetry(request):
    found = readings.get_metrics_data().resource_metrics[0].scope_metrics[0].metrics
    return JsonResponse(
        {
            "spans": [json.loads(span.to_json()) for span in spans.get_finished_spans()],
            "metrics": {each.name: json.loads(each.data.to_json())["data_points"] for each in found},
        }
    )


def a_span_for_each_post(get_response):
    """As an instrumentation of Django would make."""

    def middleware(request):
        if request.method != "POST":
            return get_response(request)
        with trace.get_tracer("site").start_as_current_span(f"POST {request.path.split('/')[-2]}"):
            return get_response(request)

    return middleware


tools = [Tool(refund, policy=Policy(approve=Approval(permission="shop.approve_refund"))), stall]
options = {"orm": True, "budget": Budget(tokens=100, per=timedelta(hours=1))}
app = agent_app(ScriptedChatModel(script), tools, app=options)
urlpatterns = [path("telemetry/", telemetry), path("admin/", admin.site.urls)]
application = ProtocolTypeRouter(
    {"http": get_asgi_application(), "websocket": MekikConsumer.as_asgi(app=app)}
)
