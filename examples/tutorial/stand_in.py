"""A stand-in for a hosted model, so that the tutorial needs no key. It speaks OpenAI's chat API on 127.0.0.1.

eval "$(python stand_in.py start)"   starts it, and sets OPENAI_BASE_URL and OPENAI_API_KEY
python stand_in.py calls             prints how many calls it has answered since you last asked
python stand_in.py fail-after 50     answers 50 more calls, and then has an outage
python stand_in.py recover           ends the outage
python stand_in.py stop

It listens on port 8642, or on $STAND_IN_PORT.
"""

import json
import math
import os
import re
import secrets
import sys
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import urlsplit


def choose_team(prompt, ticket):
    """Takes the first team in the prompt that has a topic which the ticket mentions."""
    for team, topics in re.findall(r"^(\w+): (.+)$", prompt, re.MULTILINE):
        if any(topic[:5] in ticket.lower() for topic in topics.split(", ")):
            return team
    return "general"


class Model(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if self.path == "/control":
            self.reply(200, self.server.obey(*request))
        elif self.headers["Authorization"] != f"Bearer {self.server.key}":
            self.reply(401, {"error": {"message": "Wrong API key"}})
        elif self.server.calls_before_outage <= 0:
            self.reply(503, {"error": {"message": "The service is unavailable"}})
        else:
            self.reply(200, self.server.answer(request))

    def reply(self, status, document):
        body = json.dumps(document).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.send_header("X-Should-Retry", "false")  # so that an outage does not keep you waiting
        self.end_headers()
        self.wfile.write(body)


class StandIn(HTTPServer):
    key = f"dummy-{secrets.token_hex(8)}"
    answered = 0
    calls_before_outage = math.inf
    stopped = False

    def answer(self, request):
        self.answered += 1
        self.calls_before_outage -= 1
        prompt, ticket = (message["content"] for message in request["messages"])
        message = {"role": "assistant", "content": choose_team(prompt, ticket)}
        return {
            "model": request["model"],
            "choices": [{"index": 0, "finish_reason": "stop", "message": message}],
            "usage": {"prompt_tokens": len(f"{prompt} {ticket}".split()), "completion_tokens": 1},
        }

    def obey(self, command, count="0"):
        if command == "calls":
            answered, self.answered = self.answered, 0
            return f"{answered} calls answered"
        if command == "fail-after":
            self.calls_before_outage = int(count)
            return f"the outage begins after {count} more calls"
        if command == "recover":
            self.calls_before_outage = math.inf
            return "the outage is over"
        self.stopped = True
        return "stopped"


def start():
    server = StandIn(("127.0.0.1", int(os.environ.get("STAND_IN_PORT", "8642"))), Model)
    if os.fork():
        print(f"export OPENAI_BASE_URL=http://127.0.0.1:{server.server_port}/v1 OPENAI_API_KEY={server.key}")
        return
    os.setsid()  # Ctrl-C in the terminal is not meant for it
    # The shell waits for the end of our output, so the process that stays has to let go of it.
    nowhere = os.open(os.devnull, os.O_WRONLY)
    os.dup2(nowhere, sys.stdout.fileno())
    os.dup2(nowhere, sys.stderr.fileno())
    while not server.stopped:
        server.handle_request()


def control(words):
    address = urlsplit(os.environ.get("OPENAI_BASE_URL", ""))
    if address.hostname != "127.0.0.1":
        sys.exit("OPENAI_BASE_URL does not lead to the stand-in. Use the shell in which you started it.")
    connection = HTTPConnection(address.netloc)
    try:
        connection.request("POST", "/control", json.dumps(words))
    except ConnectionRefusedError:
        sys.exit("The stand-in is not running.")
    print(json.load(connection.getresponse()))


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["start"]:
            start()
        case ["calls" | "recover" | "stop"]:
            control(sys.argv[1:])
        case ["fail-after", count] if count.isdecimal():
            control(sys.argv[1:])
        case _:
            sys.exit(__doc__)
