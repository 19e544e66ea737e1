"""The yardstick: a plain Channels consumer that sends the same frames, one per token, and stores nothing."""

import json
import time
import uuid

from channels.generic.websocket import AsyncWebsocketConsumer

from tests.bench.script import tokens

encode = json.JSONEncoder(separators=(",", ":")).encode


def mint(prefix):
    return f"{prefix}-{uuid.uuid4().hex[:22]}"


class BareConsumer(AsyncWebsocketConsumer):
    seq = 0

    async def receive(self, text_data=None, bytes_data=None):
        frame = json.loads(text_data)
        if frame["type"] == "hello":
            ids = {"conversationId": mint("conv"), "userId": mint("user"), "connectionId": mint("connection")}
            data = {"protocol": "mekik/1", **ids, "watermark": 0, "pending": []}
            await self.send(encode({"type": "welcome", "data": data}))
        else:
            await self.turn(frame["data"]["text"])

    async def turn(self, command):
        await self.send(encode({"type": "run", "data": {"status": "started"}}))
        stream_id = mint("stream")
        async for token in tokens(command):
            self.seq += 1
            chunk = {"type": "text", "content": token, "id": 1}
            frame = {"type": "genui", "seq": self.seq, "streamId": stream_id, "done": False, "chunk": chunk}
            await self.send(encode(frame))
        self.seq += 1
        reply = {"type": "text", "seq": self.seq, "id": mint("msg"), "from": "bot", "data": {"text": command}}
        await self.send(encode({**reply, "timestamp": int(time.time() * 1000)}))
        await self.send(encode({"type": "run", "data": {"status": "finished"}}))
