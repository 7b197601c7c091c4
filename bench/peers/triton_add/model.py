"""Add, as a model of Triton's Python backend, which is the only one in its PyPI package."""

from typing import Any

import triton_python_backend_utils as backend


class TritonPythonModel:
    def execute(self, requests: list[Any]) -> list[Any]:
        return [self._add(request) for request in requests]

    @staticmethod
    def _add(request: Any) -> Any:
        a, b = (tensor.as_numpy() for tensor in request.inputs())
        return backend.InferenceResponse([backend.Tensor("sum", a + b)])
