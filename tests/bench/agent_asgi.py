"""Our consumer, serving the agent of the peer that the setting `BENCH_PEER` names.

It imports no other framework, as the peer does not: each one makes a full garbage collection take longer.
"""

from importlib import import_module

import django
from channels.routing import ProtocolTypeRouter
from django.conf import settings

from tests.bench import heap

django.setup()

from mekik_django.consumers import MekikConsumer  # noqa: E402

agent = import_module(f"tests.bench.peers.{settings.BENCH_PEER}").agent
application = ProtocolTypeRouter({"websocket": MekikConsumer.as_asgi(graph=agent)})
heap.freeze_if_asked()
