"""Which apps this process serves, and the start and end of its workers: one for each loop and storage."""

import asyncio

from mekik_django.engine.app import App
from mekik_django.engine.ports import Storage
from mekik_django.engine.worker.poller import Poller
from mekik_django.engine.worker.worker import Worker

#: The apps that this process has a door for, by name. It runs their waiting and cut-off turns.
mounted: dict[str, App] = {}

_workers: dict[tuple[asyncio.AbstractEventLoop, Storage], Worker] = {}


def worker_for(app: App) -> Worker:
    key = asyncio.get_running_loop(), app.storage
    if key not in _workers:
        _workers[key] = worker = Worker(app.storage, app.env)
        # The poller runs until the worker is stopped or its loop ends, and either cancels it.
        polling = worker.background.spawn(Poller(worker).run())
        polling.add_done_callback(lambda _: _workers.pop(key).hub.close())
    _workers[key].hub.join(app.backplane)
    return _workers[key]


def serve(app: App) -> Worker:
    """Have the running loop take the turns that wait for a worker. It must outlast the current request."""
    worker = worker_for(app)
    if worker.apps.get(app.name) is not app:
        others = {name: other for name, other in list(mounted.items()) if other.storage is app.storage}
        worker.apps = {**others, **worker.apps, app.name: app}
    return worker


def all_workers() -> list[Worker]:
    """Of every loop. It may be called from any thread."""
    return list(_workers.values())


def serve_mounted() -> None:
    for app in list(mounted.values()):
        serve(app)


async def stop_workers(grace: float) -> None:
    """Stop every worker of the running loop."""
    loop = asyncio.get_running_loop()
    await asyncio.gather(*(worker.stop(grace) for (its, _), worker in list(_workers.items()) if its is loop))
