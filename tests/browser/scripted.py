"""A stand-in server, for frames and timings that a real one cannot be made to produce on demand."""

import asyncio
import json
import mimetypes
from contextlib import suppress
from pathlib import Path

from django.template import engines
from playwright.async_api import expect
from websockets.asyncio.server import serve
from websockets.datastructures import Headers
from websockets.exceptions import ConnectionClosed
from websockets.http11 import Response

import mekik_django

STATIC = Path(mekik_django.__file__).parent / "static"
POLICY = (
    "default-src 'none'; script-src 'nonce-abc'; style-src 'nonce-abc'; connect-src 'self'; "
    "img-src 'self' data:; media-src 'self'; require-trusted-types-for 'script'; trusted-types mekik"
)
PAGE = """{% load mekik %}<!doctype html><html lang="en"><meta charset="utf-8"><title>Chat</title>
<meta name="viewport" content="width=device-width"><link rel="icon" href="data:,">
{% mekik_chat "/ws/" nonce="abc" %}<script type="module" nonce="abc">
const chat = document.querySelector("mekik-chat"); {{ script|safe }}</script>"""


class ScriptedServer:
    def __init__(self, page):
        self.page = page
        self.seq = 0
        self.connections = 0
        self.received = asyncio.Queue()

    async def __aenter__(self):
        self._server = await serve(self._talk, "127.0.0.1", 0, process_request=self._http, close_timeout=0.1)
        self.url = f"http://127.0.0.1:{self._server.sockets[0].getsockname()[1]}/"
        return self

    async def __aexit__(self, *exc):
        await self.page.close()
        self._server.close()
        await self._server.wait_closed()

    def _http(self, connection, request):
        if request.path == "/ws/":
            return None
        if request.path.startswith("/static/"):
            body = (STATIC / request.path.removeprefix("/static/")).read_bytes()
            kind = mimetypes.guess_type(request.path)[0]
        else:
            body, kind = self._html.encode(), "text/html"
        headers = {"Content-Type": kind, "Content-Security-Policy": POLICY, "Connection": "close"}
        return Response(200, "OK", Headers({**headers, "Content-Length": str(len(body))}), body)

    async def _talk(self, socket):
        self.socket = socket
        self.connections += 1
        with suppress(ConnectionClosed):
            async for message in socket:
                self.received.put_nowait(json.loads(message))

    async def open(self, script="", **welcome):
        """Load the page, welcome it, and return its hello."""
        self._html = engines["django"].from_string(PAGE).render({"script": script})
        await self.page.goto(self.url)
        hello = await self.welcome(**welcome)
        await expect(self.page.locator("mekik-chat[status=open] .frame")).to_be_visible()
        return hello

    async def welcome(self, **data):
        hello = await self.next()
        assert hello["type"] == "hello"
        data = {"conversationId": "conv-1", "userId": "user-1", "watermark": self.seq, "pending": [], **data}
        await self.send("welcome", data=data)
        return hello

    async def next(self):
        return await asyncio.wait_for(self.received.get(), 20)

    async def send(self, type, **fields):
        await self.socket.send(json.dumps({"type": type, **fields}))

    async def store(self, type, **fields):
        self.seq += 1
        await self.send(type, seq=self.seq, **fields)

    async def run(self, status):
        await self.send("run", data={"status": status})

    async def message(self, type, data, sender="bot", id=None):
        await self.store(type, id=id or f"msg-{self.seq}", data=data, **{"from": sender})

    async def chunk(self, chunk, stream="stream-1", done=False):
        await self.store("genui", streamId=stream, done=done, chunk={"id": self.seq, **chunk})

    async def text(self, *deltas, stream="stream-1", id=1):
        for delta in deltas:
            await self.chunk({"type": "text", "content": delta, "id": id}, stream)

    async def ui(self, component, props, stream="stream-1", **fields):
        await self.chunk({"type": "ui", "component": component, "props": props, **fields}, stream)

    async def pause(self, id, **data):
        await self.store("interrupt", id=id, data={"payload": {}, **data})

    async def define(self, name, template, **fields):
        await self.send(
            "genui_components", hash=name, components=[{"name": name, "template": template, **fields}]
        )

    async def settle(self):
        """Wait until the page has taken in every stored frame."""
        await self.page.locator("mekik-chat").evaluate(
            """async ({client}, seq) => {
                while (client.watermark < seq) await new Promise(requestAnimationFrame);
            }""",
            self.seq,
        )


async def say(page, text):
    await page.locator(".composer textarea").fill(text)
    await page.keyboard.press("Enter")


def button(page, name):
    return page.get_by_role("button", name=name, exact=True)
