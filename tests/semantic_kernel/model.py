"""OpenAI's chat completions on loopback, for Semantic Kernel's real client."""

import json
from uuid import uuid4

from tests.agents.fakes import Loopback


def call(name, **arguments):
    return {"name": name, "arguments": json.dumps(arguments)}


def refund(amount, order_id="ORD-42", **more):
    return call("shop-refund", order_id=order_id, amount=amount, **more)


class Model(Loopback):
    """Each reply in its `script` is a text, or a list of calls."""

    @property
    def told(self):
        """The results of calls in the last request."""
        return [each["content"] for each in self.requests[-1]["messages"] if each["role"] == "tool"]

    def respond(self, handler, reply):
        if isinstance(reply, str):
            message, stop = {"role": "assistant", "content": reply}, "stop"
        else:
            calls = [
                {"index": index, "id": f"call_{uuid4().hex}", "type": "function", "function": each}
                for index, each in enumerate(reply)
            ]
            message, stop = {"role": "assistant", "tool_calls": calls}, "tool_calls"
        body, choice = {"id": "c1", "created": 1, "model": "gpt-5"}, {"index": 0, "finish_reason": stop}
        if not self.requests[-1].get("stream"):
            handler.answer({**body, "object": "chat.completion", "choices": [{**choice, "message": message}]})
            return
        handler.begin(200, {"Content-Type": "text/event-stream"})
        chunk = {**body, "object": "chat.completion.chunk", "choices": [{**choice, "delta": message}]}
        handler.wfile.write(f"data: {json.dumps(chunk)}\n\ndata: [DONE]\n\n".encode())
