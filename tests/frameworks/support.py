import json
from itertools import count

from mekik_django import MekikApp
from mekik_django.stores import InMemoryStorage
from mekik_django.testing import AsyncChat
from tests.agents.providers import Call, Provider, Reply

APPROVED = {"approved": True}


def call(name, /, **arguments):
    return Call(name, json.dumps(arguments))


def chat_with(graph, **options):
    return AsyncChat(MekikApp(graph, storage=InMemoryStorage(), **options), timeout=30)


async def one_turn(graph, text="go", **options):
    async with chat_with(graph, **options) as chat:
        return await chat.say(text)


def last_request(provider):
    return json.dumps(provider.requests[-1], ensure_ascii=False)


def told(provider):
    """The tool results in the latest request to OpenAI's Responses."""
    return [str(item["output"]) for item in provider.requests[-1]["input"] if "output" in item]


def states(turn):
    return [(trace["name"], trace["status"]) for trace in turn.tool_calls]


class Fickle(Provider):
    """Until it reads that a refund was made, it asks for one, of another amount each time."""

    def __init__(self):
        super().__init__()
        self._amounts = count(40)
        self.script = [None]

    def respond(self, handler, _):
        self.script.append(None)
        if "Refunded" in last_request(self):
            super().respond(handler, Reply("It is refunded."))
        else:
            super().respond(handler, Reply(call("refund", order_id="ORD-42", amount=next(self._amounts))))
