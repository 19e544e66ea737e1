import asyncio
import signal
from typing import Any

from channels.routing import get_default_application
from django.core.management.base import BaseCommand, CommandError

from mekik_django.conf import mekik_settings
from mekik_django.engine.worker.serving import mounted, stop_workers
from mekik_django.lifespan import start_serving


class Command(BaseCommand):
    help = "Run the waiting and cut-off turns, timers and events of the mounted apps, with no sockets."
    requires_migrations_checks = True

    def handle(self, *args: Any, **options: Any) -> None:
        get_default_application()
        asyncio.run(self._work())

    async def _work(self) -> None:
        start_serving()
        if not mounted:
            raise CommandError(
                "ASGI_APPLICATION and ROOT_URLCONF mount no MekikConsumer, a2a_urls or mcp_urls."
            )
        stop = asyncio.Event()
        loop = asyncio.get_running_loop()
        for number in signal.SIGINT, signal.SIGTERM:
            signal.signal(number, lambda *_: loop.call_soon_threadsafe(stop.set))
        self.stdout.write(f"Serving {', '.join(sorted(mounted))}. Quit with CONTROL-C.")
        self.stdout.flush()
        await stop.wait()
        await stop_workers(mekik_settings().shutdown_seconds)
