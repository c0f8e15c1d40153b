"""Starts `graphkiln serve` on a port that the system picks, and talks to it."""

import http.client
import json
import re
import signal
import subprocess
import sys
import threading
import time


def wait_until(condition, seconds=90):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "it did not happen in time"
        time.sleep(0.02)
    return found


class Server:
    def __init__(self, *flags, command=("-m", "graphkiln", "serve", "--rest_api_port=0")):
        self.log = ""
        self.process = subprocess.Popen(
            [sys.executable, *command, *map(str, flags)], stderr=subprocess.PIPE, text=True
        )
        self._reader = threading.Thread(target=self._read_log, daemon=True)
        self._reader.start()
        try:
            wait_until(lambda: "listening on" in self.log or not self._reader.is_alive())
            address = re.search(r"listening on http://(.*):(\d+)", self.log)
            assert address, self.log
        except BaseException:
            self.process.kill()
            raise
        self.host, self.port = address[1], int(address[2])

    def _read_log(self):
        with self.process.stderr as lines:
            for line in lines:
                self.log += line

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()

    def terminate(self):
        self.process.send_signal(signal.SIGTERM)

    def request(self, method, path, body=None, headers=()):
        """The status and the text of the reply."""
        connection = http.client.HTTPConnection(self.host, self.port, timeout=90)
        try:
            connection.request(method, path, body, {"Connection": "close", **dict(headers)})
            reply = connection.getresponse()
            return reply.status, reply.read().decode()
        finally:
            connection.close()

    def get(self, path):
        status, text = self.request("GET", path)
        return status, json.loads(text)

    def post(self, model, body):
        text = json.dumps(body) if isinstance(body, dict) else body
        status, reply = self.request("POST", f"/v1/models/{model}:predict", text)
        return status, json.loads(reply)

    def predict(self, model, **body):
        status, reply = self.post(model, body)
        assert status == 200, reply
        return reply

    def versions(self, model):
        """Those that are available."""
        listed = self.get(f"/v1/models/{model}")[1].get("model_version_status", ())
        return [int(x["version"]) for x in listed if x["state"] == "AVAILABLE"]

    def metric(self, name):
        lines = self.request("GET", "/metrics")[1].splitlines()
        return sum(float(x.rpartition(" ")[2]) for x in lines if x.startswith(name))
