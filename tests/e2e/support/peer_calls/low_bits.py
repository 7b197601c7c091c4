"""Operators on codes of under 8 bits."""

import math

import ml_dtypes
import numpy as np
from onnx import numpy_helper

from tests.e2e.support.draws import codes, few, flag, floats, given, maybe, one_of, scales, size
from tests.e2e.support.peers import Call, onnx_reference, onnx_runtime

# The elements and the bytes of a block.
GGUF_FORMATS = {
    "q1_0": (128, 18), "q2_0": (64, 18), "q4_0": (32, 18), "q4_1": (32, 20), "q5_0": (32, 22),
    "q5_1": (32, 24), "q8_0": (32, 34), "q8_1": (32, 36), "q2_k": (256, 84), "q3_k": (256, 110),
    "q4_k": (256, 144), "q5_k": (256, 176), "q6_k": (256, 210), "q8_k": (256, 292),
    "tq2_0": (256, 66), "iq4_nl": (32, 18), "iq4_xs": (256, 136), "mxfp4": (32, 17),
}  # fmt: skip


def packed(nibbles):
    """ONNX's bytes for an int4 or uint4 array."""
    return np.frombuffer(numpy_helper.from_array(nibbles).raw_data, np.uint8)


def nibbles(rng, signed, *shape):
    values = codes(rng, np.int8 if signed else np.uint8, *shape, bits=4)
    return values.astype(ml_dtypes.int4 if signed else ml_dtypes.uint4)


def _with_float_zero_points(op, call):
    """Beside g_idx, ONNX Runtime misreads packed zero points, even those of a single block."""
    a, b, scale, both, *rest = call.inputs
    each = np.stack([both & 15, both >> 4], -1).reshape(len(both), -1)[:, : scale.shape[1]]
    return onnx_runtime(op, Call([a, b, scale, np.float32(each), *rest], call.attributes))


def matmul_n_bits(rng):
    bits, block = one_of(rng, 2, 4, 4, 4, 8), one_of(rng, 16, 32, 32, 128)
    terms, columns = one_of(rng, 1, 16, 33, 96, 300, 576), size(rng)
    blocks = math.ceil(terms / block)
    zero_points = [None, codes(rng, np.uint8, columns, math.ceil(blocks * bits / 8))]
    groups = None
    # ONNX Runtime has these forms only for 4 bits.
    if bits == 4:
        zero_points.append(8 + floats(rng, columns, blocks))
        groups = one_of(rng, None, None, np.int32(rng.permutation(terms) // block))
        groups = groups if terms % block == 0 else None
    inputs = [
        floats(rng, *one_of(rng, [1], [1, 1], [2, 2], [5], [2, 17]), terms),
        codes(rng, np.uint8, columns, blocks, block * bits // 8),
        scales(rng, columns, blocks),
        one_of(rng, *zero_points),
        groups,
        maybe(rng, floats(rng, columns)),
    ]
    call = Call(given(inputs), {"K": terms, "N": columns, "bits": bits, "block_size": block})
    if groups is not None and inputs[3] is not None and inputs[3].dtype == np.uint8:
        call.peer = _with_float_zero_points
    return call


def matmul_bnb4(rng):
    block, terms, columns = one_of(rng, 16, 64), one_of(rng, 1, 16, 33, 300), size(rng)
    attributes = {"K": terms, "N": columns, "block_size": block}
    attributes |= {"quant_type": flag(rng), "transB": flag(rng)}
    inputs = [
        floats(rng, *one_of(rng, [1], [2, 17]), terms if attributes["transB"] else columns),
        codes(rng, np.uint8, math.ceil(terms * columns / 2)),
        scales(rng, math.ceil(terms * columns / block)),
    ]
    return Call(inputs, attributes, peer=onnx_runtime if attributes["transB"] else _untransposed)


def _untransposed(op, call):
    """ONNX Runtime's CPU kernel always transposes B, so here it only gives the weights."""
    a, *quantised = call.inputs
    identity = np.eye(call.attributes["K"], dtype=a.dtype)
    [weights] = onnx_runtime(op, Call([identity, *quantised], call.attributes | {"transB": 1}))
    return [a @ weights.T]


def gather_block_quantised(rng):
    bits, block, rows = one_of(rng, 2, 4, 8), one_of(rng, 16, 32), size(rng)
    outer, width = [rows, *one_of(rng, [], [few(rng)])], one_of(rng, 16, 32, 40, 96)
    blocks = math.ceil(width / block)
    inputs = [
        codes(rng, np.uint8, *outer, width * bits // 8),
        rng.integers(-rows - 1, rows + 1, one_of(rng, (5,), (2, 3))),
        scales(rng, *outer, blocks),
        maybe(rng, codes(rng, np.uint8, *outer, math.ceil(blocks * bits / 8))),
    ]
    attributes = {"bits": bits, "block_size": block, "quantize_axis": len(outer)}
    return Call(given(inputs), attributes)


def unpack_4_bit(rng):
    signed = flag(rng)
    values = nibbles(rng, signed, *(size(rng) for _ in range(few(rng))))
    wide = values.astype(np.int8 if signed else np.uint8)
    attributes = {"shape": list(values.shape), "signed": signed}
    return Call([packed(values)], attributes, peer=lambda *_: [wide])


def _codes_to_pack(rng):
    radix, digits = one_of(rng, (3, 5), (5, 3), (2, 62), (3, 39), (256, 7))
    bits = int(rng.integers(1, 9))
    attributes, radix = one_of(
        rng, ({"bits": bits}, 1 << bits), ({"radix": radix, "group_size": digits}, radix)
    )
    x = rng.integers(0, radix, [size(rng) for _ in range(one_of(rng, 1, 2))], np.uint8)
    return x, attributes | {"axis": one_of(rng, 0, -1)}


def _packing(rng, x, attributes):
    attributes = attributes | {"output_type": one_of(rng, 2, 12)}
    return Call([x], attributes, peer=onnx_reference, opset=29)


def unpack(rng):
    x, attributes = _codes_to_pack(rng)
    (words,) = onnx_reference("Pack", _packing(rng, x, attributes))
    return Call([words, np.array(x.shape[attributes["axis"]])], attributes, peer=lambda *_: [x])


def dequantise_packed(rng, name=None):
    """Random bytes make scales of any size, and some that are not finite."""
    name = name or one_of(rng, *GGUF_FORMATS)
    (elements, width), rows, blocks = GGUF_FORMATS[name], few(rng), few(rng)
    attributes = {"format": f"gguf:{name}", "shape": [rows, blocks * elements]}
    peer = np.errstate(all="ignore")(onnx_reference)
    payload = codes(rng, np.uint8, rows * blocks * width)
    return Call([payload], attributes, peer=peer, opset=29, tolerance=0)


GENERATORS = {
    "DequantizePacked": dequantise_packed,
    "Pack": lambda rng: _packing(rng, *_codes_to_pack(rng)),
    "Unpack": unpack,
    "Unpack4Bit": unpack_4_bit,
    "com.microsoft.GatherBlockQuantized": gather_block_quantised,
    "com.microsoft.MatMulBnb4": matmul_bnb4,
    "com.microsoft.MatMulNBits": matmul_n_bits,
}
