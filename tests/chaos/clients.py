"""Customers who keep two tabs open, reconnect as a browser does, and remember all that they were sent."""

import asyncio
import json
from contextlib import suppress
from dataclasses import dataclass, field, replace

import httpx
from websockets.exceptions import WebSocketException

RESEND_SECONDS = 1


@dataclass
class Visit:
    """One socket, from its welcome to its end."""

    watermark: int
    frames: list = field(default_factory=list)
    #: The ids of the `text` frames sent here, which this socket is not sent back.
    typed: set = field(default_factory=set)


class Tab:
    def __init__(self, customer, node):
        self.customer = customer
        self.node = node
        self.visits = []
        self.watermark = 0
        self.running = False
        #: By job, the reply and the id of the pause.
        self.replies = {}
        self.pauses = {}
        self.receipts = set()
        self._socket = None

    async def stay_connected(self):
        while True:
            with suppress(OSError, WebSocketException):
                async with self.node.socket(self.customer.path) as socket:
                    await self._visit(socket)
            self._socket = None
            self.node = self.customer.routing.choice(self.customer.nodes)
            await asyncio.sleep(0.05)

    async def _visit(self, socket):
        customer = self.customer
        hello = {"type": "hello", "watermark": self.watermark, "extensions": customer.extensions}
        await socket.send(json.dumps({**hello, **customer.identity}))
        welcome = json.loads(await socket.recv())
        if welcome["type"] != "welcome":
            return  # The database is down.
        customer.identity = customer.identity or {k: welcome["data"][k] for k in ("userId", "conversationId")}
        self.visits.append(visit := Visit(self.watermark))
        self._socket, self.running = socket, False
        customer.news.set()
        async for text in socket:
            visit.frames.append(frame := json.loads(text))
            self.watermark = frame.get("seq", self.watermark)
            if frame["type"] == "run":
                self.running = frame["data"]["status"] == "started"
            elif frame["type"] == "text_receipt":
                self.receipts.add(frame["data"]["id"])
            elif frame["type"] == "interrupt" and "job" in frame["data"]["payload"]:
                self.pauses[frame["data"]["payload"]["job"]] = frame["id"]
            elif frame["type"] == "text" and frame["from"] == "bot":
                job, _, reply = frame["data"]["text"].partition(" ")
                self.replies[job] = reply
            customer.news.set()

    async def send(self, frame):
        if self._socket:
            if frame["type"] == "text":
                self.visits[-1].typed.add(frame["id"])
            with suppress(WebSocketException):
                await self._socket.send(json.dumps(frame))

    async def reconnect(self):
        if self._socket:
            await self._socket.close()


@dataclass(frozen=True)
class Job:
    name: str
    script: str
    #: Which tab types the message, and which one reconnects in the middle of the turn.
    sender: int
    leaver: int | None

    @property
    def text(self):
        return {"type": "text", "id": self.name, "data": {"text": f"{self.name} {self.script}"}}


class Customer:
    """Waits for each reply before the next message."""

    path, extensions = "/ws/", ()

    def __init__(self, nodes, routing):
        self.nodes = nodes
        self.routing = routing
        self.identity = {}
        self.news = asyncio.Event()
        self.tabs = [Tab(self, node) for node in nodes]
        self.jobs = []

    @property
    def conversation_id(self):
        return self.identity["conversationId"]

    async def open(self, tasks):
        """Adds the tasks that keep the tabs connected."""
        for tab in self.tabs:
            tasks.append(asyncio.create_task(tab.stay_connected()))
            await self._until(lambda tab=tab: tab.visits)

    async def do(self, job):
        """Returns once both tabs have the reply and the end of the turn. Sending again must be harmless."""
        self.jobs.append(job)
        tabs, text = self.tabs, job.text
        await tabs[job.sender].send(text)
        if job.leaver is not None:
            await asyncio.sleep(0.05)
            await tabs[job.leaver].reconnect()
        if "ask" in job.script.split():
            while not await self._soon(lambda: all(job.name in tab.pauses for tab in tabs)):
                await tabs[job.sender].send(text)
            await self._race(job)
        while not await self._soon(lambda: all(job.name in tab.replies and not tab.running for tab in tabs)):
            await (self._race(job) if job.name in tabs[0].pauses else tabs[job.sender].send(text))

    async def _race(self, job):
        answers = ("yes", "no") if job.sender else ("no", "yes")
        for tab, answer in zip(self.tabs, answers, strict=True):
            await tab.send({"type": "resume", "answers": {tab.pauses[job.name]: answer}})

    async def _soon(self, condition):
        with suppress(TimeoutError):
            async with asyncio.timeout(RESEND_SECONDS):
                await self._until(condition)
        return condition()

    async def _until(self, condition):
        while not condition():
            self.news.clear()
            await self.news.wait()


class HastyCustomer(Customer):
    """Talks to an app that queues. Two messages follow each at once, and its turn waits for a webhook."""

    path, extensions = "/queue/", ("receipts",)

    def __init__(self, nodes, routing, http):
        super().__init__(nodes, routing)
        self.http = http
        self.early_events = 0

    async def do(self, job):
        first = replace(job, script=f"wait remind {job.script.replace('ask', 'nap')}")
        typed = [
            first,
            replace(job, name=f"{job.name}a", script="pay"),
            replace(job, name=f"{job.name}b", script="call"),
        ]
        timed = replace(job, name=f"{job.name}t", script="pay")
        self.jobs += [*typed, timed]
        if is_early := self.routing.random() < 0.5:
            self.early_events += 1
            await self._pay(job)
        for message in typed:
            await self._type(message)
        if job.leaver is not None:
            await self.tabs[job.leaver].reconnect()
        for _ in range(1 if is_early else 2):
            await self._pay(job)
        names = {f"{job.name}p", *(each.name for each in (*typed, timed))}
        await self._until(lambda: all(names <= tab.replies.keys() and not tab.running for tab in self.tabs))

    async def _type(self, job):
        tab = self.tabs[job.sender]
        await tab.send(job.text)
        while not await self._soon(lambda: job.name in tab.receipts):
            await tab.send(job.text)

    async def _pay(self, job):
        """As a payment provider does, it calls again until it hears of a success."""
        while True:
            with suppress(httpx.HTTPError):
                url = f"{self.routing.choice(self.nodes).url}/paid/{self.conversation_id}/{job.name}"
                (await self.http.post(url)).raise_for_status()
                return
            await asyncio.sleep(0.1)
