import asyncio

from mekik_django.ilmek import START, Abort, Graph, InMemoryCheckpointer, Proceed, Resume, Start, channel


def single(fn, *, retry=None, strict=True):
    """A graph whose only node is called `n`."""
    graph = Graph("g").channel("input").channel("out").channel("log", channel.append())
    return graph.node("n", fn, retry=retry).edge(START, "n").compile(strict=strict)


def writes(**update):
    async def node(state, ctx):
        return update

    return node


async def asks(state, ctx):
    return {"out": await ctx.interrupt("?")}


async def forever():
    await asyncio.Event().wait()


class Effects(list):
    """`effects.of(x)` is a step function that notes `x` and returns it."""

    def of(self, value):
        def effect():
            self.append(value)
            return value

        return effect


class Thread:
    """Drives one thread, and keeps the events of its latest run."""

    def __init__(self, graph, store=None):
        self.graph = graph
        self.store = store or InMemoryCheckpointer()
        self.abort = Abort()
        self.events = []

    async def drive(self, order, **options):
        self.events = []
        if self.abort.is_set:
            self.abort = Abort()
        options = {"abort": self.abort, "on_event": self.events.append, **options}
        return await self.graph.drive(order, thread_id="t", checkpointer=self.store, **options)

    async def start(self, **given):
        return await self.drive(Start(given))

    async def proceed(self):
        return await self.drive(Proceed())

    async def answer(self, *answers):
        pending = (await self.store.get("t")).pending
        return await self.drive(Resume({p["id"]: a for p, a in zip(pending, answers, strict=True)}))

    async def crash(self, reached):
        """Start a run, and cut it off once the event `reached` is set."""
        run = asyncio.create_task(self.start())
        await reached.wait()
        run.cancel()
        await asyncio.wait([run])
        assert run.cancelled()

    @property
    def emitted(self):
        return [event["payload"] for event in self.events if event["type"] == "custom"]


def failure(end):
    """The node, the exception's type and the message of a run's only error."""
    assert end["status"] == "error", end
    [(node, message)], [error] = end["errors"], end["exceptions"]
    return node, type(error), message
