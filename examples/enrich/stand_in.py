"""An OpenAI-compatible API on loopback that is slow, answers 429 and sometimes hangs. `python stand_in.py [PORT]`"""

import itertools
import json
import sys
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

COMPLAINTS = ("broke", "late", "never", "refund")
numbers = itertools.count(1)


class Api(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        text, number = request["messages"][-1]["content"], next(numbers)
        if number % 25 == 0:
            self.note("refused", text)
            self.answer(429, {"error": {"message": "Too many requests.", "code": "rate_limit_exceeded"}})
        elif number % 50 == 7:
            self.note("hung", text)
            time.sleep(600)
        else:
            self.note("answered", text)
            time.sleep(0.3)
            mood = "Negative." if any(word in text for word in COMPLAINTS) else "Positive."
            choice = {"index": 0, "finish_reason": "stop", "message": {"role": "assistant", "content": mood}}
            self.answer(200, {"id": str(number), "object": "chat.completion", "choices": [choice]})

    def answer(self, status, body):
        content = json.dumps(body).encode()
        self.send_response_only(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(content)))
        self.send_header("Retry-After", "1")
        self.end_headers()
        self.wfile.write(content)

    def note(self, what, text):
        print(f"{what}: {text}\n", end="", flush=True)


class Server(ThreadingHTTPServer):
    request_queue_size = 128


if __name__ == "__main__":
    Server(("127.0.0.1", int(sys.argv[1]) if sys.argv[1:] else 8099), Api).serve_forever()
