"""Loopback servers with scripted answers: Anthropic's Messages API, and an A2A agent that is not ours."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Loopback:
    def __init__(self):
        self.script = []
        self.requests = []
        self.headers = None

    def __enter__(self):
        fake = self

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                self.answer(fake.card())

            def do_POST(self):
                fake.headers = self.headers
                fake.requests.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
                fake.respond(self, fake.script.pop(0))

            def answer(self, body, status=200, **headers):
                self.begin(status, {"Content-Type": "application/json", **headers})
                self.wfile.write(json.dumps(body).encode())

            def begin(self, status, headers):
                self.send_response(status)
                for header in headers.items():
                    self.send_header(*header)
                self.end_headers()

            def log_message(self, *arguments):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *exception):
        self._server.shutdown()
        self._server.server_close()


RATE_LIMITED = "rate limited"
#: As a stream's last event: send no more, and wait for the client to hang up.
STALL = "stall"


class Messages(Loopback):
    def __init__(self):
        super().__init__()
        self.hung_up = threading.Event()

    def respond(self, handler, reply):
        if reply == RATE_LIMITED:
            error = {"type": "error", "error": {"type": "rate_limit_error", "message": "Slow down."}}
            handler.answer(error, 429, **{"retry-after-ms": "1"})
            return
        handler.begin(200, {"Content-Type": "text/event-stream"})
        for event in reply:
            if event == STALL:
                handler.rfile.read(1)
                self.hung_up.set()
            else:
                handler.wfile.write(f"event: {event['type']}\ndata: {json.dumps(event)}\n\n".encode())


def events(*blocks, stop_reason=None):
    """A streamed reply. A block is a text, or a tool call as `(id, name, the pieces of its JSON)`."""
    message = {
        "id": "msg_1",
        "type": "message",
        "role": "assistant",
        "model": "claude-sonnet-5-6",
        "content": [],
    }
    stream = [
        {"type": "message_start", "message": {**message, "usage": {"input_tokens": 30, "output_tokens": 1}}}
    ]
    for index, block in enumerate(blocks):
        if isinstance(block, str):
            start = {"type": "text", "text": ""}
            deltas = [{"type": "text_delta", "text": piece} for piece in (block[:3], block[3:])]
        else:
            start = {"type": "tool_use", "id": block[0], "name": block[1], "input": {}}
            deltas = [{"type": "input_json_delta", "partial_json": piece} for piece in block[2]]
        stream.append({"type": "content_block_start", "index": index, "content_block": start})
        stream += [{"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas]
        stream.append({"type": "content_block_stop", "index": index})
    stop_reason = stop_reason or ("end_turn" if isinstance(blocks[-1], str) else "tool_use")
    usage = {"input_tokens": 30, "output_tokens": 7}
    delta = {"stop_reason": stop_reason, "stop_sequence": None}
    return [*stream, {"type": "message_delta", "delta": delta, "usage": usage}, {"type": "message_stop"}]


class ForeignAgent(Loopback):
    def card(self):
        interface = {"url": self.url, "protocolBinding": "JSONRPC", "protocolVersion": "1.0"}
        return {"name": "Foreign", "version": "1", "supportedInterfaces": [interface], "capabilities": {}}

    def respond(self, handler, result):
        handler.answer({"jsonrpc": "2.0", "id": self.requests[-1]["id"], "result": result})
