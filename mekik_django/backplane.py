"""The backplane on a channel layer.

Each process broadcasts one small message per commit, naming the conversations that moved. Frames never travel
here: a process with a socket on one of them reads it from the database. So a message that is lost, repeated
or forged costs some latency or a query, and nothing else.
"""

import asyncio
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache
from typing import Any
from weakref import WeakKeyDictionary

from channels.layers import InMemoryChannelLayer, get_channel_layer

from mekik_django.conf import mekik_settings
from mekik_django.engine.ports import Hint
from mekik_django.protocol.ids import mint

__all__ = ["ChannelLayerBackplane"]

GROUP = "mekik.hints"
#: Below the 5 idle seconds after which `RedisChannelLayer.receive` raises with redis-py 8.
BEAT_SECONDS = 2


class ChannelLayerBackplane:
    def __init__(self, alias: str = "default") -> None:
        self._alias = alias
        self._sender = mint("node")
        self._channels: WeakKeyDictionary[asyncio.AbstractEventLoop, str] = WeakKeyDictionary()

    async def publish(self, hints: Sequence[Hint]) -> None:
        message = {"type": GROUP, "node": self._sender, "hints": [list(hint) for hint in hints]}
        await self._layer().group_send(GROUP, message)

    async def listen(self, receive: Callable[[Sequence[Hint]], None]) -> None:
        layer = self._layer()
        channel = await self._channel(layer)
        try:
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(self._beat(layer, channel))
                while True:
                    async with asyncio.timeout(3 * BEAT_SECONDS):
                        message = await layer.receive(channel)
                    if isinstance(message, dict) and message.get("node") != self._sender:
                        receive(_hints(message))
        finally:
            with suppress(Exception):
                async with asyncio.timeout(1):
                    await layer.group_discard(GROUP, channel)

    async def _channel(self, layer: Any) -> str:
        """Each loop keeps its channel when it listens again, since a layer holds memory for each new one."""
        loop = asyncio.get_running_loop()
        if loop not in self._channels:
            async with asyncio.timeout(3 * BEAT_SECONDS):
                await self.publish([])  # While the layer is down, this fails before a channel is made.
                self._channels[loop] = await layer.new_channel()
        return self._channels[loop]

    async def _beat(self, layer: Any, channel: str) -> None:
        """Join the group again and again, because groups expire and a restarted Redis has none.

        Each time, send a message to our own channel. If none arrives, `listen` knows that it is dead.
        """
        while True:
            await layer.group_add(GROUP, channel)
            await layer.send(channel, {"type": GROUP, "node": self._sender})
            await asyncio.sleep(BEAT_SECONDS)

    def _layer(self) -> Any:
        return get_channel_layer(self._alias)


def _hints(message: dict[str, Any]) -> list[Hint]:
    hints = message.get("hints")
    return [
        Hint(*hint)
        for hint in (hints if isinstance(hints, list) else ())
        if isinstance(hint, list | tuple) and list(map(type, hint)) == [str, int, bool]
    ]


def default_backplane() -> ChannelLayerBackplane | None:
    """`None` unless a channel layer reaches other processes. A process hears its own commits directly."""
    alias = mekik_settings().channel_layer
    return (
        None
        if not alias or isinstance(get_channel_layer(alias), InMemoryChannelLayer | None)
        else _shared(alias)
    )


@cache
def _shared(alias: str) -> ChannelLayerBackplane:
    return ChannelLayerBackplane(alias)
