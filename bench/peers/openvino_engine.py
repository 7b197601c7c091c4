"""OpenVINO on whole models, each compiled for its call's shapes."""

import os

import openvino

from bench.call import Array, Call
from bench.peers.jobs import Feeds, OneCall
from bench.peers.serve import serve_jobs


class Model:
    def __init__(self, call: Call) -> None:
        core = openvino.Core()
        model = core.read_model(call.model)
        shapes = (list(tensor.shape) for tensor in call.inputs)
        model.reshape(dict(zip(call.attrs["names"], shapes, strict=True)))
        settings = {
            "INFERENCE_NUM_THREADS": int(os.environ["OMP_NUM_THREADS"]),
            "ENABLE_CPU_PINNING": False,
            # By default it narrows floats to bfloat16, and to int8 beside 4-bit weights.
            "INFERENCE_PRECISION_HINT": "f32",
            "DYNAMIC_QUANTIZATION_GROUP_SIZE": 0,
        }
        self._request = core.compile_model(model, "CPU", settings).create_infer_request()

    def run(self, feeds: Feeds) -> list[Array]:
        return list(self._request.infer(feeds, share_inputs=True, share_outputs=True).values())


if __name__ == "__main__":
    serve_jobs(lambda call: OneCall(Model(call), call))
