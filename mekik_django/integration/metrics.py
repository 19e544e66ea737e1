"""The metrics that docs/operating.md lists. Without OpenTelemetry, or a meter provider, they cost nothing."""

import logging
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from functools import cache, partial
from typing import Any

from django.apps import apps
from django.db.models import Count, Min, Q
from django.utils import timezone

from mekik_django.conf import mekik_settings
from mekik_django.engine.errors import StorageUnavailable
from mekik_django.engine.tracing import IS_INSTALLED
from mekik_django.engine.worker.serving import all_workers
from mekik_django.integration import threads
from mekik_django.protocol.ids import now_ms
from mekik_django.stores.transactions import connected

if IS_INSTALLED:
    from opentelemetry import metrics

logger = logging.getLogger("mekik_django")

Readings = Iterable[tuple[float, dict[str, str]]]

COMMIT_BUCKETS = [0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10]


def record_commit(seconds: float) -> None:
    if IS_INSTALLED:
        _commit_duration().record(seconds)


@cache
def _commit_duration() -> "metrics.Histogram":
    return metrics.get_meter("mekik_django").create_histogram(
        "mekik.commit.duration", "s", explicit_bucket_boundaries_advisory=COMMIT_BUCKETS
    )


@cache
def register_gauges() -> None:
    """Create the gauges, once. The project may set its meter provider before this or after it."""
    if not IS_INSTALLED:
        return
    for name, unit, read in (
        ("mekik.turns.running", "{turn}", _running_turns),
        ("mekik.turns.waiting", "{turn}", partial(_from_database, _waiting_turns)),
        ("mekik.turns.oldest_waiting.age", "s", partial(_from_database, _oldest_waiting_turns)),
        ("mekik.pauses.oldest_open.age", "s", partial(_from_database, _oldest_open_pauses)),
        ("mekik.pool.busy", "{thread}", partial(_pools, lambda pool: pool.load().busy)),
        ("mekik.pool.waiting", "{call}", partial(_pools, lambda pool: pool.load().waiting)),
        ("mekik.pool.size", "{thread}", partial(_pools, lambda pool: pool.size)),
    ):
        metrics.get_meter("mekik_django").create_observable_gauge(name, [partial(_observe, read)], unit)


def _observe(read: Callable[[], Readings], options: Any) -> "list[metrics.Observation]":
    return [metrics.Observation(value, attributes) for value, attributes in read()]


def _pools(measure: Callable[[Any], int]) -> Readings:
    return [(measure(pool), {"mekik.pool": name}) for name, pool in list(threads.pools.items())]


def _running_turns() -> Readings:
    counts = Counter({name: 0 for worker in all_workers() for name in list(worker.apps)})
    counts.update(runner.app_name for worker in all_workers() for runner in list(worker.runners))
    return [(count, {"mekik.app": name}) for name, count in counts.items()]


def _from_database(read: Callable[[str, list[str]], Readings]) -> Readings:
    """Readings for the apps that this process serves. A command such as `migrate` serves none."""

    def query(alias: str, names: list[str]) -> Readings:
        with connected(alias):
            return list(read(alias, names))

    readings: list[tuple[float, dict[str, str]]] = []
    for worker in all_workers():
        if worker.apps and (alias := getattr(worker.storage, "alias", None)):
            # The query runs on our pool. On the exporter's thread nothing would close its connection or limit
            # its time.
            reading = threads.submit(partial(query, alias, list(worker.apps)), "engine")
            try:
                readings += reading.result(mekik_settings().query_seconds)
            except (StorageUnavailable, TimeoutError) as error:
                reading.cancel()
                logger.debug("Left a metric out: %r", error)
    return readings


def _waiting(alias: str, names: list[str], figure: Any) -> dict[str, int]:
    """By app, the aggregate `figure` over the turns that no worker holds, or whose lease has run out."""
    conversations = apps.get_model("mekik_django", "Conversation").objects.using(alias)
    waiting = conversations.filter(app__in=names, state="running", due__lte=now_ms())
    return dict(waiting.order_by().values_list("app").annotate(figure))


def _waiting_turns(alias: str, names: list[str]) -> Readings:
    counts = _waiting(alias, names, Count("pk"))
    return [(counts.get(name, 0), {"mekik.app": name}) for name in names]


def _oldest_waiting_turns(alias: str, names: list[str]) -> Readings:
    since, now = _waiting(alias, names, Min("due")), now_ms()
    return [((now - since.get(name, now)) / 1000, {"mekik.app": name}) for name in names]


def _oldest_open_pauses(alias: str, names: list[str]) -> Iterator[tuple[float, dict[str, str]]]:
    """Staff and customers are measured apart, since some customer has always left a question unanswered."""
    interrupts = apps.get_model("mekik_django", "Interrupt").objects.using(alias)
    still_open = interrupts.filter(state="open", is_wait=False, conversation__app__in=names).order_by()
    rows = still_open.values("conversation__app").annotate(
        staff=Min("opened_at", filter=~Q(permission="")), customer=Min("opened_at", filter=Q(permission=""))
    )
    oldest: dict[str, Any] = {row["conversation__app"]: row for row in rows}
    now = timezone.now()
    for name in names:
        for who in "staff", "customer":
            since = oldest.get(name, {}).get(who) or now
            yield (now - since).total_seconds(), {"mekik.app": name, "mekik.pause.for": who}
