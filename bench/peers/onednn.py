"""oneDNN's primitives, called directly through its C interface, in the layouts that it picks."""

import ctypes
import sys
from collections.abc import Sequence
from ctypes import byref, c_int, c_int64, c_void_p
from pathlib import Path
from typing import Any

from bench.call import Array, Call, Tensor
from bench.peers.serve import UnsupportedError, serve

# From dnnl_types.h and dnnl_common_types.h.
DTYPES = {"bfloat16": 2, "float32": 3, "int32": 4, "int8": 5, "uint8": 6}
CPU = IN_ORDER = ANY_LAYOUT = DIRECT_CONVOLUTION = 1
UNIMPLEMENTED = 3
INFERENCE = 96
ALLOCATE = c_void_p(-1)
SOURCE, DESTINATION, WEIGHTS, BIAS = 1, 17, 33, 41
LAYOUT_OF_ARGUMENT = 255

dnnl = ctypes.CDLL(str(Path(sys.prefix, "lib", "libdnnl.so.3")))
dnnl.dnnl_primitive_desc_query_md.restype = c_void_p


class Argument(ctypes.Structure):
    _fields_ = (("number", c_int), ("memory", c_void_p))


def check(status: int) -> None:
    if status == UNIMPLEMENTED:
        raise UnsupportedError
    if status != 0:
        raise RuntimeError(f"oneDNN gave the status {status}")


def create(function: Any, *arguments: Any) -> c_void_p:
    """Nothing is destroyed, as a worker loads only a few calls."""
    handle = c_void_p()
    check(function(byref(handle), *arguments))
    return handle


ENGINE = create(dnnl.dnnl_engine_create, CPU, ctypes.c_size_t(0))
STREAM = create(dnnl.dnnl_stream_create, ENGINE, IN_ORDER)


def sizes(values: Sequence[int]) -> Any:
    return (c_int64 * 12)(*values)


def describe(tensor: Tensor, function: Any, layout: int | None) -> c_void_p:
    return create(function, len(tensor.shape), sizes(tensor.shape), DTYPES[tensor.dtype], layout)


def row_major(tensor: Tensor) -> c_void_p:
    return describe(tensor, dnnl.dnnl_memory_desc_create_with_strides, None)


def any_layout(tensor: Tensor) -> c_void_p:
    return describe(tensor, dnnl.dnnl_memory_desc_create_with_tag, ANY_LAYOUT)


class Primitive:
    def __init__(self, description: c_void_p, memories: dict[int, c_void_p]) -> None:
        primitive = create(dnnl.dnnl_primitive_create, description)
        arguments = (Argument * len(memories))(*(Argument(*pair) for pair in memories.items()))
        self._arguments = primitive, STREAM, len(memories), arguments

    def run(self) -> None:
        check(dnnl.dnnl_primitive_execute(*self._arguments))


class Memory:
    def __init__(self, layout: c_void_p, place: c_void_p = ALLOCATE) -> None:
        self.layout = layout
        self.handle = create(dnnl.dnnl_memory_create, layout, ENGINE, place)

    def copy_to(self, other: "Memory") -> None:
        layouts = self.layout, ENGINE, other.layout, ENGINE
        reorder = create(dnnl.dnnl_reorder_primitive_desc_create, *layouts, None)
        Primitive(reorder, {SOURCE: self.handle, DESTINATION: other.handle}).run()


class OneDnnKernel:
    def __init__(self, call: Call) -> None:
        self._call = call
        layouts = [any_layout(tensor) for tensor in [*call.inputs, call.output]]
        if call.op == "Conv":
            pads = call.attrs["pads"]
            geometry = map(sizes, [call.attrs["strides"], [0, 0], pads[:2], pads[2:]])
            function = dnnl.dnnl_convolution_forward_primitive_desc_create
            arguments = [INFERENCE, DIRECT_CONVOLUTION, *layouts, *geometry]
        else:
            function = dnnl.dnnl_matmul_primitive_desc_create
            arguments = [*layouts[:2], None, layouts[2]]
        self._description = create(function, ENGINE, *arguments, None)

    def bind(self, inputs: list[Array], output: Array) -> None:
        def chosen(number: int) -> Memory:
            query = dnnl.dnnl_primitive_desc_query_md
            return Memory(c_void_p(query(self._description, LAYOUT_OF_ARGUMENT, number)))

        numbers = [SOURCE, WEIGHTS, BIAS][: len(inputs)]
        memories = {number: chosen(number) for number in [*numbers, DESTINATION]}
        for number, tensor, array in zip(numbers, self._call.inputs, inputs, strict=True):
            Memory(row_major(tensor), c_void_p(array.ctypes.data)).copy_to(memories[number])
        handles = {number: memory.handle for number, memory in memories.items()}
        self._primitive = Primitive(self._description, handles)
        self._destination, self._output = memories[DESTINATION], output

    def run(self) -> None:
        self._primitive.run()

    def result(self) -> Array:
        place = c_void_p(self._output.ctypes.data)
        self._destination.copy_to(Memory(row_major(self._call.output), place))
        return self._output


if __name__ == "__main__":
    serve(OneDnnKernel)
