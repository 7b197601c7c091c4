"""Calls the HTTP port with the real curl, and keeps threads calling."""

import json
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np
from tritonclient.utils import np_to_triton_dtype, triton_to_np_dtype

from tests.e2e.support.server import PATIENCE_SECONDS


class Reply(NamedTuple):
    status: int
    headers: dict
    body: bytes

    @property
    def json(self):
        assert self.headers["content-type"] == ["application/json"]
        return json.loads(self.body)

    @property
    def outputs(self):
        assert self.status == 200, self.body
        return [
            np.array(each["data"], triton_to_np_dtype(each["datatype"])).reshape(each["shape"])
            for each in self.json["outputs"]
        ]

    def assert_error(self, status, *words):
        assert (self.status, list(self.json)) == (status, ["error"]), self.body
        for word in words:
            assert word in self.json["error"]


def curl(url, *flags, body=None):
    """A body of bytes is posted as it is, and any other as JSON. No answer has the status 0."""
    command = ["curl", "-qs", "--noproxy", "*", "-w", "%{stderr}%{http_code} %{header_json}"]
    if body is not None:
        command += ["--data-binary", "@-"]
        body = body if isinstance(body, bytes) else json.dumps(body).encode()
    done = subprocess.run(
        [*command, *map(str, flags), url],
        input=body,
        capture_output=True,
        timeout=PATIENCE_SECONDS,
        check=False,
    )
    status, _, headers = done.stderr.partition(b" ")
    return Reply(int(status), json.loads(headers), done.stdout)


def inference(parameters=None, **inputs):
    """The JSON of a request."""
    listed = [
        {
            "name": name,
            "datatype": np_to_triton_dtype(x.dtype),
            "shape": x.shape,
            "data": x.tolist(),
        }
        for name, x in inputs.items()
    ]
    return {"inputs": listed, "parameters": parameters}


@contextmanager
def calling(*calls):
    """Repeats each function on a thread of its own. Leaving raises what any of them has."""
    stop = threading.Event()

    def repeat(call):
        while not stop.is_set():
            call()

    with ThreadPoolExecutor(len(calls)) as pool:
        futures = [pool.submit(repeat, call) for call in calls]
        try:
            yield
        finally:
            stop.set()
            for future in futures:
                future.result()
