import asyncio
from contextlib import suppress

import httpx
import psutil

from tests.fleet.cluster import Fleet
from tests.servers import bot_texts, eventually


class Troubled(Fleet):
    """Serves the apps of `asgi.py`."""

    def __init__(self, folder, server, **settings):
        super().__init__(
            folder,
            server,
            "tests.isolation.asgi:application",
            ROOT_URLCONF="tests.isolation.urls",
            **settings,
        )

    def began(self, text):
        """The pid of each run that began with this text."""
        file = self.folder / "began"
        lines = [line.rpartition(" ") for line in file.read_text().split("\n")] if file.exists() else []
        return [int(pid) for said, _, pid in lines if said == text]

    async def until_begun(self, text, count):
        await eventually(lambda: len(self.began(text)) >= count, 60)

    def states(self, title):
        rows = self.sql("SELECT state FROM mekik_django_conversation WHERE title = %s", title)
        return sorted(state for (state,) in rows)


def add_user(site, name):
    site.sql(
        "INSERT INTO auth_user (username, password, is_superuser, first_name, last_name, email, is_staff,"
        " is_active, date_joined) VALUES (%s, '', false, '', '', '', false, true, now())",
        name,
    )


async def reply(node, text, path="/ws/", **hello):
    """In a new conversation. It gives up long before a test would, since what holds it up never ends."""
    async with asyncio.timeout(20), node.tab(path, **hello) as tab:
        return bot_texts(await tab.say(text))


async def start_and_leave(node, text, count, path="/ws/", **hello):
    """The first frame that each of so many new conversations got for its message."""

    async def one():
        async with node.tab(path, **hello) as tab:
            await tab.start(text)
            return await tab.receive()

    return await asyncio.gather(*(one() for _ in range(count)))


def client(node):
    limits = httpx.Limits(max_connections=None)
    return httpx.AsyncClient(base_url=node.url, trust_env=False, timeout=60, limits=limits, verify=False)


async def health(node):
    async with client(node) as http:
        response = await http.get("/health/")
    return response.status_code, response.text


async def until_health(node, status):
    async with asyncio.timeout(30):
        while (await health(node))[0] != status:
            await asyncio.sleep(0.1)


def megabytes(node):
    return psutil.Process(node.process.pid).memory_info().rss / 2**20


class Proxy:
    """Before a database. After `silence`, the connections so far stay open, and pass nothing on."""

    def __init__(self, port):
        self._port = port
        self._tasks, self._writers = [], []
        #: If set, a connection also goes silent at these bytes.
        self.last_words = None

    async def __aenter__(self):
        self._server = await asyncio.start_server(self._connect, "127.0.0.1", 0)
        self.port = self._server.sockets[0].getsockname()[1]
        return self

    async def __aexit__(self, *exception):
        self._server.close()
        self.silence()
        for writer in self._writers:
            writer.transport.abort()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    def silence(self):
        for task in self._tasks:
            task.cancel()

    async def _connect(self, reader, writer):
        from_server, to_server = await asyncio.open_connection("127.0.0.1", self._port)
        self._writers += writer, to_server
        self._tasks += map(
            asyncio.create_task, [self._pipe(reader, to_server), self._pipe(from_server, writer)]
        )

    async def _pipe(self, reader, writer):
        with suppress(ConnectionError):
            while data := await reader.read(65536):
                if self.last_words is not None and self.last_words in data:
                    return
                writer.write(data)
        writer.close()
