"""Matrix products and convolutions, with NumPy's answers in float64."""

import math
from dataclasses import dataclass, replace

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from bench.call import Array, Burst, Node
from bench.case import Case
from bench.workloads.vector import block_channels

BY = "\N{MULTIPLICATION SIGN}"
LANES = 16
# Some milliseconds of work, beside which waking the workers does not count.
BURST_PRODUCTS = 300_000_000
# The flags in /proc/cpuinfo of the instructions that multiply bfloat16, and any bytes exactly.
BFLOAT16_PRODUCTS = {"avx512_bf16", "amx_bf16"}
BYTE_PRODUCTS = {"avx512_vnni", "avx_vnni", "amx_int8"}


@dataclass(frozen=True)
class MatMul:
    dtype: str
    rows: int
    depth: int
    columns: int
    # Of int8 weights. AVX2 adds two products in 16 bits, which saturates on more than 7.
    bits: int | None = None

    @property
    def name(self) -> str:
        bits = f", weights of {self.bits} bits" if self.bits else ""
        return f"MatMul {self.dtype}, {self.rows}{BY}{self.depth}{BY}{self.columns}{bits}"

    def is_emulated(self, cpu_flags: set[str]) -> bool:
        """Whether a CPU with these flags has no instruction for the products."""
        if self.dtype == "bfloat16":
            return cpu_flags.isdisjoint(BFLOAT16_PRODUCTS)
        return self.bits == 8 and cpu_flags.isdisjoint(BYTE_PRODUCTS)

    @property
    def is_compute_bound(self) -> bool:
        return self.rows > 1

    def case(self) -> Case:
        random = np.random.default_rng(0)
        shapes = (self.rows, self.depth), (self.depth, self.columns)
        if self.bits:
            op, out_dtype = "MatMulInteger", "int32"
            bound = 2 ** (self.bits - 1)
            a = random.integers(0, 256, shapes[0]).astype(np.uint8)
            b = random.integers(-bound, bound, shapes[1]).astype(np.int8)
        else:
            op, out_dtype = "MatMul", self.dtype
            a, b = (random.standard_normal(shape).astype(self.dtype) for shape in shapes)
        product = a.astype(np.float64) @ b.astype(np.float64)
        case = Case(self.name, op, [a, b], product, out_dtype, has_weights=True)
        return replace(case, peers_may_saturate=self.bits == 8)


@dataclass(frozen=True)
class Conv:
    """A float32 layer with a bias, on one square image, padded by half a window."""

    window: int
    channels: int
    filters: int
    size: int
    stride: int = 1
    is_compute_bound = True

    @property
    def name(self) -> str:
        stride = f", stride {self.stride}" if self.stride > 1 else ""
        image = f"{self.channels}{BY}{self.size}{BY}{self.size}"
        return f"Conv {self.window}{BY}{self.window}, {image} to {self.filters}{stride}"

    def is_emulated(self, _cpu_flags: set[str]) -> bool:
        return False

    def case(self) -> Case:
        random = np.random.default_rng(0)
        window, pad = (self.window, self.window), self.window // 2
        image = (1, self.channels, self.size, self.size)
        x, weights, bias = inputs = [
            random.standard_normal(shape, np.float32)
            for shape in [image, (self.filters, self.channels, *window), (self.filters,)]
        ]
        padded = np.pad(x[0].astype(np.float64), [(0, 0), (pad, pad), (pad, pad)])
        patches = sliding_window_view(padded, window, (1, 2))[:, :: self.stride, :: self.stride]
        y = np.tensordot(weights, patches, ((1, 2, 3), (0, 3, 4))) + bias[:, None, None]
        attrs = {"pads": [pad] * 4, "strides": [self.stride] * 2}
        return Case(self.name, "Conv", inputs, y[None], "float32", attrs, has_weights=True)


def for_opkiln(case: Case) -> Case:
    """The call as a layer of a network: one of several in a row, with its images in blocks."""
    x, weights, *others = case.inputs
    terms = weights[0].size if case.op == "Conv" else len(weights)
    case = replace(case, burst=Burst(math.ceil(BURST_PRODUCTS / terms / case.expected.size)))
    if case.op != "Conv":
        return case
    case = replace(case, expected=in_blocks(case.expected))
    if x.shape[1] >= LANES:
        return replace(case, inputs=[in_blocks(x), weights, *others])
    # A first layer gets plain images. The compiler cancels this TransData against its own.
    conv = Node("conv", "Conv", ["x0", "x1", "x2"], case.attrs)
    blocks = Node("y", "TransData", ["conv"], {"dst_format": "NC1HWC0"})
    return replace(case, attrs={}, nodes=[conv, blocks])


def in_blocks(images: Array) -> Array:
    return block_channels(np.pad(images, [(0, 0), (0, -images.shape[1] % LANES), (0, 0), (0, 0)]))


WORKLOADS: list[MatMul | Conv] = [
    MatMul("float32", 1024, 1024, 1024),
    MatMul("float32", 128, 384, 1536),
    MatMul("float32", 1, 4096, 4096),
    MatMul("float32", 197, 771, 333),
    MatMul("bfloat16", 1024, 1024, 1024),
    MatMul("int8", 1024, 1024, 1024, bits=7),
    MatMul("int8", 1024, 1024, 1024, bits=8),
    Conv(3, 64, 64, 56),
    Conv(3, 128, 128, 28),
    Conv(3, 256, 256, 14),
    Conv(3, 512, 512, 7),
    Conv(3, 64, 128, 56, stride=2),
    Conv(1, 256, 64, 56),
    Conv(1, 64, 128, 56, stride=2),
    Conv(7, 3, 64, 224, stride=2),
    Conv(3, 40, 72, 37),
]
