"""One loopback server for Anthropic's Messages, OpenAI's chat completions and OpenAI's Responses.

    with Provider() as provider:
        provider.script += [Reply("Let me look.", Call("get_order", '{"id": 1}')), Reply("Done.")]
        model = provider.model("anthropic")  # the real client

It answers 400 where the provider would: to a call without its result, to a content block that the API does
not take there, and to a thinking block whose system prompt, tools or earlier messages have changed.
"""

import hashlib
import json
import threading
from dataclasses import dataclass, field
from uuid import uuid4

from langchain_anthropic import ChatAnthropic
from langchain_openai import ChatOpenAI

from tests.agents.fakes import Loopback

APIS = ("anthropic", "chat", "responses")
#: As a reply's `stop`: the stream ends after the last piece of content, with no word on why.
JUST_ENDS = "just ends"
#: As a reply's `stop`: the stream stays open, with no last event, until the client hangs up.
STALLS = "stalls"
#: Each API's word for running out of tokens, and for a filter that stopped the reply.
TOKEN_LIMIT = {"anthropic": "max_tokens", "chat": "length", "responses": "max_output_tokens"}
FILTERED = {"anthropic": "refusal", "chat": "content_filter", "responses": "content_filter"}


@dataclass
class Call:
    name: str
    #: JSON text, which need not be whole.
    arguments: str = "{}"
    id: str = field(default_factory=lambda: f"call_{uuid4().hex[:12]}")


@dataclass
class Thinking:
    """Anthropic only."""

    text: str = "Let me think."


@dataclass
class Refusal:
    """The provider's own words for a refusal."""

    text: str


class Reply:
    """A part is a text, a `Call`, a `Thinking`, a `Refusal`, or one of Anthropic's blocks as a dict.

    `stop` is the API's own word: for Responses, the reason why it is incomplete. The default is a normal end.
    """

    def __init__(self, *parts, stop=None):
        self.parts = parts
        self.stop = stop

    def of(self, kind):
        return [part for part in self.parts if isinstance(part, kind)]


class BadRequest(Exception):
    pass


class Provider(Loopback):
    def __init__(self):
        super().__init__()
        #: Why each request that got a 400 did.
        self.rejected = []
        self.hung_up = threading.Event()

    def model(self, api, **options):
        options = {"api_key": "not-a-key", "max_retries": 0, **options}
        if api == "anthropic":
            return ChatAnthropic(model="claude-sonnet-5-6", base_url=self.url, **options)
        return ChatOpenAI(model="gpt-5", base_url=self.url, use_responses_api=api == "responses", **options)

    def respond(self, handler, reply):
        request = self.requests[-1]
        api = {"messages": _Messages, "completions": _Chat, "responses": _Responses}
        api = api[handler.path.partition("?")[0].rpartition("/")[2]](request, reply)
        try:
            api.check()
        except BadRequest as error:
            self.script.insert(0, reply)
            self.rejected.append(str(error))
            error = {"type": "invalid_request_error", "message": str(error)}
            handler.answer({"type": "error", "error": error}, 400)
            return
        if not request.get("stream"):
            handler.answer(api.whole())
            return
        handler.begin(200, {"Content-Type": "text/event-stream"})
        events = list(api.events())
        for event in events[:-1] if reply.stop == STALLS else events:
            name = f"event: {event['type']}\n" if "type" in event else ""
            handler.wfile.write(f"{name}data: {json.dumps(event)}\n\n".encode())
        if reply.stop == STALLS:
            handler.rfile.read(1)
            self.hung_up.set()


def _require(condition, complaint):
    if not condition:
        raise BadRequest(complaint)


def _require_types(content, *allowed):
    for block in _blocks(content):
        _require(block["type"] in allowed, f"a block of type {block['type']} is not allowed here")


def _blocks(content):
    return [{"type": "text", "text": content}] if isinstance(content, str) else content or []


def _halves(text):
    return [piece for piece in (text[: len(text) // 2], text[len(text) // 2 :]) if piece]


@dataclass
class _Api:
    request: dict
    reply: Reply


class _Messages(_Api):
    def check(self):
        messages, waiting, thought = self.request["messages"], [], None
        for message in messages:
            blocks = _blocks(message["content"])
            _require(blocks, "a message must have content")
            answered = [block.get("tool_use_id") for block in blocks if block["type"] == "tool_result"]
            _require(sorted(answered) == sorted(waiting), "each tool_use needs its tool_result right after")
            waiting = [block["id"] for block in blocks if block["type"] == "tool_use"]
            for block in blocks:
                self._check_block(block)
                if block["type"] == "thinking":
                    length, prefix, follows, own = block["signature"].split(":")
                    # Thinking may be left out from the start of a conversation, but not from its middle.
                    is_bound = prefix == self._prefix(int(length)) and thought in (None, follows)
                    _require(is_bound, "The block is bound to a different conversation.")
                    thought = own
        _require(not waiting, "each tool_use needs its tool_result right after")

    def _check_block(self, block):
        if block["type"] == "text":
            _require(block["text"].strip(), "a text block must not be blank")
        elif block["type"] == "image" and block["source"]["type"] == "base64":
            kinds = ("image/jpeg", "image/png", "image/gif", "image/webp")
            _require(block["source"]["media_type"] in kinds, "no such type of image")
        elif block["type"] == "document" and block["source"]["type"] == "base64":
            _require(block["source"]["media_type"] == "application/pdf", "no such type of document")
        elif block["type"] == "tool_result" and isinstance(block.get("content"), list):
            _require_types(block["content"], "text", "image", "document", "search_result")
            for inner in block["content"]:
                self._check_block(inner)

    def _said(self):
        return [
            (message["role"], block)
            for message in self.request["messages"]
            for block in _blocks(message["content"])
            if block["type"] != "thinking"
        ]

    def _prefix(self, length):
        """Counted in blocks, because a paused reply and its continuation may come back as one message."""
        prefix = [self.request.get("system"), self.request.get("tools"), self._said()[:length]]
        return hashlib.sha256(json.dumps(prefix, sort_keys=True).encode()).hexdigest()

    def _content(self):
        """Each block as it starts, its deltas, and what they add to it."""
        messages = self.request["messages"]
        earlier = [block for each in messages for block in _blocks(each["content"]) if "signature" in block]
        follows = earlier[-1]["signature"].split(":")[-1] if earlier else ""
        length = len(self._said())
        for part in self.reply.parts:
            if isinstance(part, str):
                deltas = [{"type": "text_delta", "text": piece} for piece in _halves(part)]
                yield {"type": "text", "text": ""}, deltas, {"text": part}
            elif isinstance(part, Call):
                deltas = [{"type": "input_json_delta", "partial_json": p} for p in _halves(part.arguments)]
                try:
                    arguments = json.loads(part.arguments)
                except ValueError:
                    arguments = {}
                start = {"type": "tool_use", "id": part.id, "name": part.name, "input": {}}
                yield start, deltas, {"input": arguments}
            elif isinstance(part, Thinking):
                own = uuid4().hex
                signature, follows = f"{length}:{self._prefix(length)}:{follows}:{own}", own
                deltas = [
                    {"type": "thinking_delta", "thinking": part.text},
                    {"type": "signature_delta", "signature": signature},
                ]
                start = {"type": "thinking", "thinking": "", "signature": ""}
                yield start, deltas, {"thinking": part.text, "signature": signature}
            elif isinstance(part, dict):
                yield part, [], {}

    def _message(self, content):
        usage = {"input_tokens": 30, "output_tokens": 7}
        about = {"id": f"msg_{uuid4().hex}", "type": "message", "role": "assistant"}
        return {**about, "model": self.request["model"], "content": content, "usage": usage}

    def _stop(self):
        for refusal in self.reply.of(Refusal):
            details = {"type": "refusal", "category": None, "explanation": refusal.text}
            return {"stop_reason": "refusal", "stop_details": details}
        return {"stop_reason": self.reply.stop or ("tool_use" if self.reply.of(Call) else "end_turn")}

    def whole(self):
        return {**self._message([{**start, **rest} for start, _, rest in self._content()]), **self._stop()}

    def events(self):
        message = self._message([])
        yield {"type": "message_start", "message": message}
        for index, (start, deltas, _) in enumerate(self._content()):
            yield {"type": "content_block_start", "index": index, "content_block": start}
            yield from ({"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas)
            yield {"type": "content_block_stop", "index": index}
        if self.reply.stop != JUST_ENDS:
            yield {"type": "message_delta", "delta": self._stop(), "usage": message["usage"]}
            yield {"type": "message_stop"}


class _Chat(_Api):
    def check(self):
        waiting = []
        for message in self.request["messages"]:
            if message["role"] == "tool":
                _require(message["tool_call_id"] in waiting, "a tool message must answer a call")
                waiting.remove(message["tool_call_id"])
                _require_types(message["content"], "text")
            else:
                _require(not waiting, "each tool call needs its tool message right after")
                waiting = [call["id"] for call in message.get("tool_calls", ())]
                _require_types(message.get("content"), "text", "refusal", "image_url", "input_audio", "file")
        _require(not waiting, "each tool call needs its tool message right after")

    def _completion(self, kind, finish_reason=None, **choice):
        body = {"id": "chatcmpl-1", "object": kind, "created": 1, "model": self.request["model"]}
        if finish_reason:
            body["usage"] = {"prompt_tokens": 30, "completion_tokens": 7, "total_tokens": 37}
        return {**body, "choices": [{"index": 0, "finish_reason": finish_reason, **choice}]}

    def _stop(self):
        return self.reply.stop or ("tool_calls" if self.reply.of(Call) else "stop")

    def _call(self, call, arguments):
        return {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": arguments}}

    def whole(self):
        message = {
            "role": "assistant",
            "content": "".join(self.reply.of(str)) or None,
            "refusal": "".join(refusal.text for refusal in self.reply.of(Refusal)) or None,
            "tool_calls": [self._call(call, call.arguments) for call in self.reply.of(Call)] or None,
        }
        return self._completion("chat.completion", self._stop(), message=message)

    def events(self):
        deltas = [{"role": "assistant", "content": ""}]
        deltas += [{"content": piece} for text in self.reply.of(str) for piece in _halves(text)]
        deltas += [{"refusal": refusal.text} for refusal in self.reply.of(Refusal)]
        for index, call in enumerate(self.reply.of(Call)):
            pieces = [
                self._call(call, ""),
                *({"function": {"arguments": p}} for p in _halves(call.arguments)),
            ]
            deltas += [{"tool_calls": [{"index": index, **piece}]} for piece in pieces]
        yield from (self._completion("chat.completion.chunk", delta=delta) for delta in deltas)
        if self.reply.stop != JUST_ENDS:
            yield self._completion("chat.completion.chunk", self._stop(), delta={})


class _Responses(_Api):
    def check(self):
        items = self.request["input"]
        calls, outputs = (
            sorted(item["call_id"] for item in items if item.get("type") == kind)
            for kind in ("function_call", "function_call_output")
        )
        _require(calls == outputs, "each function call needs its output")
        for item in items:
            if isinstance(item.get("output"), list):
                _require_types(item["output"], "input_text", "input_image", "input_file")

    def _item(self, part):
        about = {"id": f"item_{uuid4().hex}", "status": "completed"}
        if isinstance(part, Call):
            call = {"call_id": part.id, "name": part.name, "arguments": part.arguments}
            return {**about, "type": "function_call", **call}
        if isinstance(part, Refusal):
            content = {"type": "refusal", "refusal": part.text}
        else:
            content = {"type": "output_text", "text": part, "annotations": []}
        return {**about, "type": "message", "role": "assistant", "content": [content]}

    def whole(self):
        stop = self.reply.stop
        return {
            "id": f"resp_{uuid4().hex}",
            "object": "response",
            "created_at": 1,
            "model": self.request["model"],
            "status": "incomplete" if stop else "completed",
            "incomplete_details": {"reason": stop} if stop else None,
            "output": [self._item(part) for part in self.reply.parts],
            "usage": {"input_tokens": 30, "output_tokens": 7, "total_tokens": 37},
        }

    def events(self):
        response = self.whole()
        begun = {**response, "status": "in_progress", "incomplete_details": None, "output": [], "usage": None}
        yield {"type": "response.created", "response": begun}
        for index, (part, item) in enumerate(zip(self.reply.parts, response["output"], strict=True)):
            at = {"output_index": index, "content_index": 0, "item_id": item["id"]}
            empty = {"arguments": ""} if isinstance(part, Call) else {"content": []}
            yield {"type": "response.output_item.added", **at, "item": {**item, **empty}}
            if isinstance(part, Refusal):
                yield {"type": "response.refusal.done", **at, "refusal": part.text}
                continue
            kind, text = (
                ("output_text", part)
                if isinstance(part, str)
                else ("function_call_arguments", part.arguments)
            )
            yield from ({"type": f"response.{kind}.delta", **at, "delta": piece} for piece in _halves(text))
        if self.reply.stop != JUST_ENDS:
            yield {"type": f"response.{response['status']}", "response": response}
