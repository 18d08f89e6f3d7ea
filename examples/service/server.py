"""Speaks OpenAI's chat API with a "model" that repeats what it is told, a word at a time."""

import json
import sys
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Chat(BaseHTTPRequestHandler):
    def begin(self, content_type: str) -> None:
        self.send_response(200)
        self.send_header("Content-Type", content_type)
        self.end_headers()

    def do_GET(self) -> None:
        self.begin("application/json")
        self.wfile.write(b'{"object": "list", "data": [{"id": "parrot", "object": "model"}]}')

    def do_POST(self) -> None:
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        text = request["messages"][-1]["content"]
        if not request.get("stream"):
            self.begin("application/json")
            self.wfile.write(reply("chat.completion", "stop", message={"role": "assistant", "content": text}))
            return
        self.begin("text/event-stream")
        for word in text.split():
            time.sleep(0.1)
            self.wfile.write(b"data: %s\n\n" % reply("chat.completion.chunk", None, delta={"content": word + " "}))
        self.wfile.write(b"data: %s\n\ndata: [DONE]\n\n" % reply("chat.completion.chunk", "stop", delta={}))


def reply(kind: str, finish_reason: object, **choice: object) -> bytes:
    choices = [{"index": 0, "finish_reason": finish_reason, **choice}]
    return json.dumps({"id": "chat", "object": kind, "created": int(time.time()), "model": "parrot", "choices": choices}).encode()


ThreadingHTTPServer(("", int(sys.argv[1])), Chat).serve_forever()
