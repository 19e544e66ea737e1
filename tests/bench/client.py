"""A mekik/1 client that checks all that it is sent."""

import asyncio
import json
import time
import uuid
from contextlib import asynccontextmanager

from websockets.asyncio.client import connect

from tests.bench.script import WrongAnswer, check_answer

#: Below the listen backlog of every server.
CONNECTING_AT_ONCE = 25
FINISHED = {"type": "run", "data": {"status": "finished"}}


class Client:
    def __init__(self, websocket, welcome):
        self.websocket = websocket
        #: The `hello` fields that open this conversation again.
        self.again = {key: welcome[key] for key in ("conversationId", "userId")}
        #: Seconds from emit to arrival, for each token that says when it was emitted.
        self.delays = []

    @classmethod
    async def open(cls, url, **hello):
        # Only some servers offer compression, and it would be most of their work.
        websocket = await connect(
            url, compression=None, max_size=None, ping_interval=None, proxy=None, open_timeout=60
        )
        await websocket.send(json.dumps({"type": "hello", **hello}))
        welcome = json.loads(await websocket.recv())
        if welcome["type"] != "welcome":
            raise WrongAnswer(f"expected a welcome, got {welcome}")
        return cls(websocket, welcome["data"])

    async def turn(self, command, *, joined=True):
        """Take a turn, and return the number of tokens. Without `joined`, each needs a frame of its own."""
        await self._say(command)
        return await self.follow(command, joined=joined)

    async def ask(self, question):
        """Take a turn with another framework's agent, which must stream its answer."""
        await self._say(question)
        answer = ""
        while (frame := json.loads(await self.websocket.recv())) != FINISHED:
            if frame["type"] == "genui" and frame["chunk"]["type"] == "text":
                answer += frame["chunk"]["content"]
            elif frame["type"] in ("run", "error") and frame["data"].get("status") != "started":
                raise WrongAnswer(f"{question!r} ended in {frame}")
        check_answer(question, answer)

    async def _say(self, text):
        await self.websocket.send(
            json.dumps({"type": "text", "id": uuid.uuid4().hex, "data": {"text": text}})
        )

    async def follow(self, command, *, live=True, joined=True):
        """Read one turn to its end. A replay has no `run` frames, so it ends with the reply."""
        verb, *arguments = command.split()
        expected = int(arguments[0]) if verb in ("stream", "clock") else 0
        count, seq, reply = 0, None, None
        while live or reply is None:
            frame = json.loads(await self.websocket.recv())
            if "seq" in frame:
                if seq is not None and frame["seq"] != seq + 1:
                    raise WrongAnswer(f"seq {frame['seq']} came after {seq}")
                seq = frame["seq"]
            if frame["type"] == "genui" and frame["chunk"]["type"] == "text":
                count = self._check_tokens(frame["chunk"]["content"], count, joined)
            elif frame["type"] == "text" and frame["from"] == "bot":
                reply = frame["data"]["text"]
            elif frame["type"] == "run" and frame["data"]["status"] == "finished":
                break
            elif frame["type"] in ("run", "error") and frame["data"].get("status") != "started":
                raise WrongAnswer(f"{command!r} ended in {frame}")
        if (count, reply) != (expected, command):
            raise WrongAnswer(f"{command!r} gave {count} tokens and the reply {reply!r}")
        return count

    def _check_tokens(self, content, count, joined):
        *tokens, rest = content.split(" ")
        if len(tokens) > 1 and not joined:
            raise WrongAnswer(f"token {count} shares its frame with others")
        for token in tokens:
            number, _, emitted = token.partition("@")
            if number != str(count):
                raise WrongAnswer(f"token {count} was {token!r}")
            if emitted:
                self.delays.append(time.time() - float(emitted))
            count += 1
        if rest:
            raise WrongAnswer(f"token {count} was {rest!r}")
        return count


@asynccontextmanager
async def clients(url, count, **hello):
    """So many clients, each on a conversation of its own unless `hello` names one. They leave abruptly."""
    opened = []
    try:
        while missing := min(count - len(opened), CONNECTING_AT_ONCE):
            opened += await asyncio.gather(*(Client.open(url, **hello) for _ in range(missing)))
        yield opened
    finally:
        for client in opened:
            client.websocket.transport.abort()
        await asyncio.gather(*(client.websocket.wait_closed() for client in opened))
