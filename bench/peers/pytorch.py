"""PyTorch's eager kernels, writing into `out` wherever they can."""

from collections.abc import Callable
from functools import partial
from timeit import repeat

import numpy as np
import torch
from torch.nn import functional

from bench.call import Array, Call
from bench.peers.serve import serve

Run = Callable[[], torch.Tensor]


def block_channels(x: torch.Tensor, out: torch.Tensor, **_: str) -> torch.Tensor:
    return out.copy_(x.unflatten(1, (-1, out.shape[-1])).movedim(2, -1))


OPERATORS: dict[str, Callable[..., torch.Tensor]] = {
    "Add": torch.add,
    "Mul": torch.mul,
    "Less": torch.lt,
    "Where": torch.where,
    "Cast": lambda x, out, **_: out.copy_(x),
    "Exp": torch.exp,
    "Sigmoid": torch.sigmoid,
    "Gelu": lambda x, out: functional.gelu(x, out=out),
    "Softmax": lambda x, out: torch.softmax(x, -1, out=out),
    # Their `out` forms only add a copy.
    "LayerNormalization": lambda x, scale, bias, **_: torch.layer_norm(x, bias.shape, scale, bias),
    "Add+LayerNormalization": lambda x, y, scale, bias, out: torch.layer_norm(
        torch.add(x, y, out=out), bias.shape, scale, bias
    ),
    "ReduceSum": lambda x, out, axes: torch.sum(x, axes, keepdim=True, out=out),
    "ReduceMax": lambda x, out, axes: torch.amax(x, axes, keepdim=True, out=out),
    "Transpose": lambda x, out: out.copy_(x.T),
    "TransData": block_channels,
    "SwiGLU": lambda gate, x, out: torch.ops.aten.silu.out(gate, out=out).mul_(x),
    "Mul+Add+Relu": lambda x, scale, bias, out: torch.addcmul(bias, x, scale, out=out).relu_(),
}


def matmuls(a: torch.Tensor, b: torch.Tensor, out: torch.Tensor) -> list[Run]:
    """Plain products, and those with packed weights that `torch.compile` would call."""
    weight, rows = b.T.contiguous(), a.shape[0]
    multiply = torch.mm if a.is_floating_point() else torch._int_mm
    runs: list[Run] = [partial(multiply, a, each, out=out) for each in (b, weight.T)]
    if a.dtype == torch.float32 and torch.backends.mkl.is_available():
        packed = torch.ops.mkl._mkl_reorder_linear_weight(weight, rows)
        runs.append(partial(torch.ops.mkl._mkl_linear, a, packed, weight, None, rows))
    if a.dtype == torch.float32 or (
        a.dtype == torch.bfloat16 and torch.ops.mkldnn._is_mkldnn_bf16_supported()
    ):
        packed = torch.ops.mkldnn._reorder_linear_weight(weight, rows)
        runs.append(partial(torch.ops.mkldnn._linear_pointwise, a, packed, None, "none", [], ""))
    return runs


def convolutions(
    x: torch.Tensor, weights: torch.Tensor, bias: torch.Tensor, **attrs: list[int]
) -> list[Run]:
    """With packed weights, on channels-last data and on blocked data."""
    geometry = attrs["pads"][:2], attrs["strides"], [1, 1], 1
    last = x.contiguous(memory_format=torch.channels_last)
    packed = torch.ops.mkldnn._reorder_convolution_weight(weights, *geometry, x.shape)
    blocked = torch._C._nn.mkldnn_reorder_conv2d_weight(weights.to_mkldnn(), *geometry)
    pointwise = torch.ops.mkldnn._convolution_pointwise
    return [
        partial(pointwise, last, packed, bias, *geometry, "none", [], ""),
        partial(torch.mkldnn_convolution, x.to_mkldnn(), blocked, bias.to_mkldnn(), *geometry),
    ]


def fastest(runs: list[Run]) -> Run:
    """Of those that this host can run."""
    seconds = {}
    for run in runs:
        try:
            if (first := repeat(run, number=1, repeat=1)[0]) > 0.5:
                seconds[run] = first
            else:
                seconds[run] = min(repeat(run, number=1, repeat=4))
        except RuntimeError:
            continue
    return min(seconds, key=seconds.__getitem__)


def share(array: Array) -> torch.Tensor:
    """By way of bytes, as `from_numpy` refuses bfloat16."""
    return torch.from_numpy(array.view(np.uint8)).view(getattr(torch, array.dtype.name))


class PyTorchKernel:
    def __init__(self, call: Call) -> None:
        self._op, self._attrs = call.op, call.attrs

    def bind(self, inputs: list[Array], output: Array) -> None:
        tensors, out = [share(array) for array in inputs], share(output)
        if self._op == "Conv":
            self._bound = fastest(convolutions(*tensors, **self._attrs))
        elif self._op.startswith("MatMul"):
            self._bound = fastest(matmuls(tensors[0], tensors[1], out))
        else:
            self._bound = partial(OPERATORS[self._op], *tensors, out=out, **self._attrs)

    def run(self) -> None:
        self._bound()

    def result(self) -> Array:
        return np.asarray(self._bound().to_dense().flatten().view(torch.uint8))


if __name__ == "__main__":
    with torch.inference_mode():
        serve(PyTorchKernel)
