"""Runs the real `opkiln serve` on loopback, and reads its metrics."""

import http.client
import os
import re
import select
import subprocess
import tempfile
import time

# Only a hung test waits this long, so it may be generous.
PATIENCE_SECONDS = 60

# No server takes a well-known port, or finds another's kernels, unless its test says so.
_ISOLATED = {
    "OPKILN_LISTEN": "127.0.0.1:0",
    "OPKILN_METRICS": "127.0.0.1:0",
    "OPKILN_CACHE_DIR": "off",
}


def wait_until(condition):
    """Polls until `condition()` holds, so that no test depends on how fast the host is."""
    start = time.monotonic()
    while not condition():
        waited = time.monotonic() - start
        assert waited < PATIENCE_SECONDS, "the condition never held"
        # A poll may be a whole scrape, so a long wait makes fewer.
        time.sleep(min(0.005 + waited / 10, 0.03))


def holds_for_some_period(attempt):
    """For a test that must act within a period: a host that falls behind gets a longer one."""
    return any(attempt(seconds) for seconds in (0.4, 3, 20))


class Metrics:
    """One scrape of /metrics."""

    def __init__(self, text):
        self.text = text
        self.kinds = dict(re.findall(r"^# TYPE (\w+) (\w+)$", text, re.MULTILINE))
        self._samples = [
            (name, dict(re.findall(r'(\w+)="([^"]*)"', labels)), float(value))
            for name, labels, value in re.findall(r"^(\w+)(\{.*\})? (\S+)", text, re.MULTILINE)
        ]

    def series(self, name, **labels):
        """The (labels, value) of each sample of `name` that has these labels."""
        return [
            (found, value)
            for sample, found, value in self._samples
            if sample == name and labels.items() <= found.items()
        ]

    def total(self, name, **labels):
        return sum(value for _, value in self.series(name, **labels))

    def label_values(self, name, label):
        return {labels[label] for labels, _ in self.series(name)}


class Server:
    """A server process that is ready. Leaving its `with` block asserts a clean exit."""

    def __init__(self, binary, *flags, variables=None, wrapper=(), **popen_options):
        command = [*wrapper, binary, "serve", *map(str, flags)]
        environment = {k: v for k, v in os.environ.items() if not k.startswith("OPKILN_")}
        environment |= _ISOLATED | (variables or {})
        self._log = tempfile.TemporaryFile("a+")  # noqa: SIM115 - closed on exit
        self._killed = False
        streams = {"stdout": subprocess.PIPE, "stderr": self._log, "text": True}
        self.process = subprocess.Popen(command, env=environment, **streams | popen_options)
        spoke, _, _ = select.select([self.process.stdout], [], [], PATIENCE_SECONDS)
        line = self.process.stdout.readline() if spoke else ""
        ready = re.fullmatch(r"opkiln ready grpc=(\S+) metrics=(\S*)(?: http=(\S+))?\n", line)
        if not ready:
            self.kill()
            raise AssertionError(f"the server printed {line!r}, and logged:\n{self.log()}")
        self.address, self.metrics_address, self.http_address = ready.groups()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        with self._log, self.process.stdout:
            if not self._killed:
                self.stop()

    def metrics(self):
        connection = http.client.HTTPConnection(self.metrics_address, timeout=PATIENCE_SECONDS)
        try:
            connection.request("GET", "/metrics")
            return Metrics(connection.getresponse().read().decode())
        finally:
            connection.close()

    def log(self):
        self._log.seek(0)
        return self._log.read()

    def stop(self):
        """Sends SIGTERM, and asserts that the server exits with status 0."""
        self.process.terminate()
        self.wait_for_clean_exit()

    def wait_for_clean_exit(self):
        try:
            self.process.wait(PATIENCE_SECONDS)
        except subprocess.TimeoutExpired:
            self.kill()
        status = self.process.returncode
        assert status == 0, f"the server exited with {status}:\n{self.log()}"

    def kill(self):
        """Ends the server as a crash would."""
        self._killed = True
        self.process.kill()
        self.process.wait()
