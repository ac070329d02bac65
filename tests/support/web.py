"""Requests to a server's --http-listen, through Python's own client."""

import io
import json
from contextlib import closing
from dataclasses import dataclass
from http.client import HTTPConnection, HTTPMessage
from urllib.parse import quote, urlencode

import numpy as np

FLAGS = ["--http-listen", "127.0.0.1:0"]


@dataclass
class Reply:
    status: int
    headers: HTTPMessage
    body: bytes

    @property
    def json(self):
        """Refuses NaN and Infinity, as browsers do."""
        return json.loads(self.body, parse_constant=lambda word: 1 / 0)

    @property
    def array(self):
        assert self.status == 200, self.body
        return np.load(io.BytesIO(self.body))

    @property
    def refusal(self):
        assert self.headers["Content-Type"] == "application/json"
        return f"{self.status} {self.json['reason']} {self.json['message']}"


class Web:
    """Takes the server's line "http on ...", which must be the next."""

    def __init__(self, server):
        self.address = server.process.stdout.readline().removeprefix("http on ").strip()
        self.url = f"http://{self.address}"

    def connect(self):
        return HTTPConnection(self.address, timeout=60)

    def get(self, path, headers=None, method="GET", **parameters):
        with closing(self.connect()) as connection:
            target = quote(path, "/@") + (f"?{urlencode(parameters)}" if parameters else "")
            connection.request(method, target, headers=headers or {})
            reply = connection.getresponse()
            return Reply(reply.status, reply.headers, reply.read())
