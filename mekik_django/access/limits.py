"""How fast callers may start turns and conversations, and how many at once. Each process counts for itself.

An anonymous caller can make up a new user id for each request, so they are counted by their IP address.
docs/security.md explains "auto".
"""

import threading
from collections import Counter
from collections.abc import Hashable, Mapping
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network
from time import monotonic
from typing import Any, Literal, NamedTuple

from mekik_django.conf import mekik_settings
from mekik_django.engine.rules.records import Owner
from mekik_django.engine.worker.callers import Cap
from mekik_django.protocol.errors import RateLimited

#: The first three are counted by the minute. "running" is the turns that are under way.
Kind = Literal["turn", "conversation", "upload", "running"]

AUTO_PER_USER: Mapping[Kind, int] = {"turn": 600, "conversation": 120, "upload": 60, "running": 250}
#: These are higher, because one public address may be a whole office, a mobile carrier or a CDN.
AUTO_PER_ADDRESS: Mapping[Kind, int] = {"turn": 12_000, "conversation": 6_000, "upload": 300, "running": 500}

_FORWARDING = ("x-forwarded-for", "x-real-ip", "forwarded")


class Address(NamedTuple):
    #: As the server reports it. `None` on a Unix socket.
    ip: IPv4Address | IPv6Address | None
    #: Whether a header says that a proxy passed the request on. Anyone can forge such a header, so it is only
    #: ever used to apply a limit, and never to lift one.
    forwarded: bool

    @property
    def key(self) -> str:
        # An IPv6 customer usually has a whole /64 network, and could use a new address for each request.
        return str(ip_network((self.ip, 64), strict=False) if isinstance(self.ip, IPv6Address) else self.ip)


def address_of(request: Mapping[str, Any]) -> Address:
    """From an ASGI scope or a request's `META`."""
    if "headers" in request:
        host = (request.get("client") or [""])[0]
        forwarded = any(name.decode("latin-1") in _FORWARDING for name, _ in request["headers"])
    else:
        host = request.get("REMOTE_ADDR", "")
        forwarded = any(f"HTTP_{name.upper().replace('-', '_')}" in request for name in _FORWARDING)
    try:
        ip = ip_address(host)
    except ValueError:
        return Address(None, forwarded)
    return Address(getattr(ip, "ipv4_mapped", None) or ip, forwarded)


def admit(kind: Kind, owner: Owner, address: Address) -> None:
    """Count one more, or raise `RateLimited`."""
    limit = _limit(kind, owner, address)
    if limit is not None and not _minute.count((kind, _counted(owner, address)), limit):
        raise RateLimited(f"more than {limit} new {kind}s a minute; try again shortly")


def cap_for(owner: Owner, address: Address) -> Cap | None:
    limit = _limit("running", owner, address)
    return None if limit is None else Cap(_counted(owner, address), limit)


def _counted(owner: Owner, address: Address) -> Hashable:
    return address.key if owner.kind == "asserted" else (owner.key, owner.tenant)


def _limit(kind: Kind, owner: Owner, address: Address) -> int | None:
    settings = mekik_settings()
    setting = {
        "turn": settings.turns_per_minute,
        "conversation": settings.conversations_per_minute,
        "upload": settings.uploads_per_minute,
        "running": settings.turns_per_caller,
    }[kind]
    if setting != "auto":
        return setting
    if owner.kind == "asserted":
        # A private address is usually a proxy's. A limit on it would be shared by all the callers behind it.
        return AUTO_PER_ADDRESS[kind] if address.ip and address.ip.is_global else None
    local = address.ip is None or address.ip.is_loopback
    return None if local and not address.forwarded else AUTO_PER_USER[kind]


class Window:
    """Counts events by key, and forgets them all when its time is up."""

    __slots__ = ("_counts", "_ends", "_lock", "_seconds")

    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self._ends = 0.0
        self._counts: Counter[object] = Counter()
        self._lock = threading.Lock()

    def count(self, key: object, limit: int) -> bool:
        """Whether this event is within the limit."""
        with self._lock:
            if (now := monotonic()) >= self._ends:
                self._ends = now + self._seconds
                self._counts.clear()
            self._counts[key] += 1
            return self._counts[key] <= limit


_minute = Window(60)
