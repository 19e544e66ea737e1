"""Drives the stock Firefox over WebDriver BiDi, which it speaks by itself.

Playwright needs its own build of Firefox, or commands that the extended support release does not have yet.
"""

import json
import os
import socket
import subprocess
from contextlib import asynccontextmanager
from itertools import count

from websockets.asyncio.client import connect

from tests.servers import free_port, wait_for_port

ENTER = "\ue007"
#: The last element of the page or the widget that matches, once it is visible and has stopped moving.
FIND = """async (selector, text) => {
    const roots = () => [document, document.querySelector("mekik-chat")?.shadowRoot].filter(Boolean);
    const all = () => roots().flatMap((root) => [...root.querySelectorAll(selector)]);
    const fits = (each) => (each.checkVisibility() || each.type === "file") && !each.matches(":disabled")
        && `${each.textContent} ${each.ariaLabel}`.includes(text);
    for (let tries = 400, before; tries--; await new Promise((resolve) => setTimeout(resolve, 50))) {
        const element = all().findLast(fits);
        element?.scrollIntoView({ block: "nearest" });
        const place = element && JSON.stringify(element.getBoundingClientRect());
        if (element && place === before) return element;
        before = place;
    }
    throw new Error(`No ${selector} has "${text}", among: ${all().map((each) => each.textContent)}`);
}"""


def preferences(proxy_port):
    """Firefox calls home for settings and updates. It never proxies loopback, so only the tests get out."""
    return {
        "network.proxy.type": 1,
        "network.proxy.http": "127.0.0.1",
        "network.proxy.http_port": proxy_port,
        "network.proxy.ssl": "127.0.0.1",
        "network.proxy.ssl_port": proxy_port,
        "network.proxy.failover_direct": False,
        "network.proxy.allow_bypass": False,
        "network.dns.disabled": True,
        "network.trr.mode": 5,
        "network.connectivity-service.enabled": False,
        "network.captive-portal-service.enabled": False,
    }


@asynccontextmanager
async def launch(program, folder):
    port, log = free_port(), folder / "log"
    command = [program, "--headless", "--no-remote", "--profile", folder, f"--remote-debugging-port={port}"]
    env = {**os.environ, "HOME": str(folder), "MOZ_CRASHREPORTER_DISABLE": "1"}
    # The proxy is bound and does not listen, so it refuses every connection.
    with socket.socket() as proxy, log.open("w") as out:
        proxy.bind(("127.0.0.1", 0))
        settings = preferences(proxy.getsockname()[1]).items()
        lines = [f'user_pref("{name}", {json.dumps(value)});\n' for name, value in settings]
        (folder / "user.js").write_text("".join(lines))
        with subprocess.Popen(command, env=env, stdout=out, stderr=out) as process:
            try:
                wait_for_port(port, process, log)
                async with connect(f"ws://127.0.0.1:{port}/session", proxy=None, max_size=None) as websocket:
                    firefox = Firefox(websocket)
                    await firefox.send("session.new", capabilities={})
                    await firefox.send("session.subscribe", events=["log.entryAdded"])
                    yield firefox
            finally:
                process.kill()


class Firefox:
    def __init__(self, websocket):
        #: What pages have logged as an error, or have thrown.
        self.errors = []
        self._websocket = websocket
        self._ids = count(1)

    async def send(self, method, **params):
        id = next(self._ids)
        await self._websocket.send(json.dumps({"id": id, "method": method, "params": params}))
        while (message := json.loads(await self._websocket.recv())).get("id") != id:
            if message["type"] == "event" and message["params"]["level"] == "error":
                self.errors.append(message["params"]["text"])
        assert message["type"] == "success", message
        return message["result"]

    @asynccontextmanager
    async def window(self):
        """It has cookies and storage of its own."""
        user = await self.send("browser.createUserContext")
        created = await self.send("browsingContext.create", type="window", **user)
        yield Window(self, created["context"])
        await self.send("browser.removeUserContext", **user)


class Window:
    def __init__(self, firefox, context):
        self._firefox = firefox
        self._context = context

    async def send(self, method, **params):
        return await self._firefox.send(method, context=self._context, **params)

    async def goto(self, url):
        await self.send("browsingContext.navigate", url=url, wait="complete")

    async def reload(self):
        await self.send("browsingContext.reload", wait="complete")

    async def find(self, selector, text=""):
        return {"sharedId": (await self._call(FIND, selector, text))["sharedId"]}

    async def evaluate(self, function, argument=None):
        """Its argument and its result travel as JSON."""
        wrapped = f"async (given) => JSON.stringify(await ({function})(JSON.parse(given)) ?? null)"
        return json.loads((await self._call(wrapped, json.dumps(argument)))["value"])

    async def texts(self, selector):
        read = """(css) => [...document.querySelector("mekik-chat").shadowRoot.querySelectorAll(css)]
            .filter((each) => each.checkVisibility()).map((each) => each.textContent)"""
        return await self.evaluate(read, selector)

    async def click(self, selector, text=""):
        origin = {"type": "element", "element": await self.find(selector, text)}
        presses = [{"type": type, "button": 0} for type in ("pointerDown", "pointerUp")]
        await self._perform("pointer", [{"type": "pointerMove", "x": 0, "y": 0, "origin": origin}, *presses])

    async def type(self, selector, keys):
        await self.click(selector)
        await self._perform(
            "key", [{"type": type, "value": key} for key in keys for type in ("keyDown", "keyUp")]
        )

    async def pick(self, path):
        await self.send("input.setFiles", element=await self.find("input[type=file]"), files=[str(path)])

    async def _perform(self, device, actions):
        await self.send("input.performActions", actions=[{"type": device, "id": device, "actions": actions}])

    async def _call(self, function, *texts):
        outcome = await self._firefox.send(
            "script.callFunction",
            functionDeclaration=function,
            arguments=[{"type": "string", "value": text} for text in texts],
            target={"context": self._context},
            awaitPromise=True,
        )
        assert outcome["type"] == "success", outcome["exceptionDetails"]["text"]
        return outcome["result"]
