"""A bad call gets the right status code and a message that names the cause, on either RPC."""

import math

import numpy as np
import pytest

from opkiln.v1 import kiln_pb2 as pb
from tests.e2e.support.asserts import assert_error, fails
from tests.e2e.support.wire import header, inline


def zeros(dtype, *shape):
    return inline(np.zeros(shape, dtype))


def neg(**fields):
    return header("Neg", pb.Tensor(**{"dtype": "float32"} | fields))


def with_tensor(**fields):
    return header("Constant", attrs={"value": pb.Attribute(t=pb.Tensor(**fields))})


X = zeros("float32", 2, 3)
AXIS_0 = zeros("int64", 1)
LONG_TEXT = "\N{SNOWMAN}" * 100_000

# For each status code: what is wrong, the call, and words that the message must hold.
BAD_CALLS = {
    "NOT_FOUND": [
        ("a misspelt operator", header("Sofmax", X), ['"Sofmax"', 'did you mean "Softmax"']),
        ("an operator in lower case", header("add", X, X), ['did you mean "Add"']),
        ("no operator", header(""), ["unknown operator"]),
        ("an endless operator", header(LONG_TEXT), ["unknown operator"]),
        ("an unknown SoC", header("Neg", X, soc="Ascend9000"), ["Ascend9000", "Ascend910B"]),
        ("a SoC without a device", header("Neg", X, soc="Ascend910B4"), ["no Ascend910B4"]),
        ("a made-up handle", header("Neg", pb.Tensor(handle="nope")), ['handle "nope"']),
        ("an endless handle", header("Neg", pb.Tensor(handle=LONG_TEXT)), ["handle"]),
    ],
    "INVALID_ARGUMENT": [
        (
            "shapes that do not broadcast",
            header("Add", zeros("float16", 4, 3, 1, 5), zeros("float16", 1, 2, 2, 1)),
            ["Add", "float16[4,3,1,5] with float16[1,2,2,1]", "axis 1 is 3 against 2"],
        ),
        ("too few inputs", header("Add", X), ["Add", "input 1 (B) is missing"]),
        ("too many inputs", header("Neg", X, X), ["Neg", "2 inputs", "at most 1"]),
        ("an omitted required input", header("Add", pb.Tensor(), X), ["input 0 (A) is missing"]),
        ("too many outputs", header("Neg", X, outputs=2**32 - 1), [f"{2**32 - 1} outputs"]),
        ("a condition that is no bool", header("Where", X, X, X), ["condition", "bool"]),
        (
            "a scale larger than X",
            header("LayerNormalization", X, zeros("float32", 4, 2, 3)),
            ["Scale", "[2,3]", "[4,2,3]"],
        ),
        ("an unknown dtype", neg(dtype="float8"), ["input 0", '"float8"', "bfloat16"]),
        ("a dtype that starts as one of ONNX's", neg(dtype="int24"), ['unknown dtype "int24"']),
        ("an endless dtype", neg(dtype=LONG_TEXT), ["unknown dtype"]),
        ("contents without a dtype", neg(dtype="", values=[1]), ["input 0", "no dtype"]),
        ("an unknown out_dtype", header("Neg", X, out_dtype="text"), ["out_dtype", '"text"']),
        ("too few bytes", neg(shape=[2], data=bytes(7)), ["float32[2] needs 8 bytes, but 7"]),
        ("too many bytes", neg(shape=[2], data=bytes(9)), ["float32[2] needs 8 bytes, but 9"]),
        ("too few values", neg(shape=[2**40], values=[1]), [f"needs {2**40} values, but 1"]),
        ("values without a shape", neg(values=[1, 2]), ["no shape is a scalar"]),
        ("a scalar of shape [0]", neg(shape=[0], values=[1]), ["empty tensor", "scalar"]),
        ("two forms of contents", neg(values=[1], data=bytes(4)), ["only one of"]),
        ("a negative size", neg(shape=[-1, -1], values=[1]), ["[-1,-1]", "negative"]),
        ("rank 13", neg(shape=[1] * 13, values=[1]), ["rank 13", "12"]),
        ("elements that wrap to 0", neg(shape=[2**32, 2**32]), ["multiply past"]),
        ("bytes that wrap to 4", neg(shape=[2**62 + 1], data=bytes(4)), ["multiply past"]),
        ("huge sizes beside a 0", neg(shape=[0, 2**40, 2**40]), ["multiply past"]),
        (
            "a broadcast that overflows",
            header("Add", *(pb.Tensor(dtype="int8", shape=s) for s in ([2**40, 1], [2**40]))),
            ["multiply past"],
        ),
        ("an unknown format", neg(values=[1], format="ZIGZAG"), ['"ZIGZAG"', "ND"]),
        ("a wrong ori_shape", neg(values=[1], ori_shape=[2]), ["ori_shape"]),
        (
            "an unknown ori_format",
            neg(values=[1], ori_format="Z"),
            ['ori_format: unknown format "Z"'],
        ),
        ("a blocked format alone", neg(values=[1], format="NC1HWC0"), ["NC1HWC0", "ori_shape"]),
        (
            "a blocked shape with the wrong lanes",
            neg(shape=[1, 1, 4, 5, 32], format="NC1HWC0", ori_shape=[1, 3, 4, 5]),
            ["has shape [1,1,4,5,16], not [1,1,4,5,32]"],
        ),
        ("an ori_shape that overflows", neg(format="FRACTAL_NZ", ori_shape=[2**62] * 2), ["past"]),
        ("a format without a dtype", neg(dtype="", format="NHWC"), ["no dtype"]),
        ("raw data of dtype auto", neg(dtype="auto", data=bytes(4)), ["auto", "int_values"]),
        ("a tensor attribute without a dtype", with_tensor(), ['"value"', "no dtype"]),
        ("a tensor attribute that is a handle", with_tensor(handle="h"), ['"value"', "handle"]),
        ("a tensor attribute without contents", with_tensor(dtype="int8"), ["1 bytes, but 0"]),
        ("a tensor attribute cut short", with_tensor(dtype="int16", data=b"1"), ["2 bytes, but 1"]),
        ("a tensor attribute that wraps", with_tensor(dtype="int8", values=[300]), ["hold 300"]),
        ("an unknown engine", header("Neg", X, engine="gpu"), ['"gpu"', "jit"]),
        ("an unknown attribute", header("Softmax", X, attrs={"dim": {"i": 0}}), ['"dim"', "axis"]),
        ("a missing attribute", header("Cast", X), ["Cast", "attribute to", "missing"]),
        (
            "a text for an integer",
            header("Softmax", X, attrs={"axis": {"s": "1"}}),
            ["axis", "int"],
        ),
        ("an endless text", header("Softmax", X, attrs={"axis": {"s": LONG_TEXT}}), ["axis"]),
        ("a real for an integer", header("Softmax", X, attrs={"axis": {"f": 0.5}}), ["0.5", "int"]),
        ("a bool of 2", header("ReduceSum", X, attrs={"keepdims": {"i": 2}}), ["0 or 1"]),
        (
            "an attribute of two kinds",
            header("Softmax", X, attrs={"axis": {"i": 0, "ints": [0]}}),
            ['"axis"', "only one of"],
        ),
        ("an axis past the rank", header("Softmax", X, attrs={"axis": {"i": 2}}), ["axis", "2"]),
        ("the lowest axis", header("Softmax", X, attrs={"axis": {"i": -(2**63)}}), [str(-(2**63))]),
        ("an axis of a scalar", header("Softmax", zeros("float32")), ["axis", "float32[]"]),
        ("an axis twice", header("ReduceSum", X, attrs={"axes": {"ints": [1, -1]}}), ["twice"]),
        ("axes twice", header("ReduceSum", X, AXIS_0, attrs={"axes": {"i": 0}}), ["axes", "both"]),
        ("a negative timeout", header("Neg", X, timeout_seconds=-1), ["timeout_seconds", "-1"]),
        ("a lease of NaN", header("Neg", X, keep=True, ttl_seconds=math.nan), ["ttl_seconds"]),
    ],
    "RESOURCE_EXHAUSTED": [
        ("a petabyte", neg(shape=[2**48]), ["Ascend910B:0", "retry cannot help"]),
        (
            "a tensor attribute over 1 MiB",
            with_tensor(dtype="int8", shape=[2**20 + 1], data=bytes(2**20 + 1)),
            ['"value"', "the limit is 1048576"],
        ),
        ("16385 inputs", header("Max", *[X] * 16385), ["16385 inputs", "16384"]),
        ("65 attributes", header("Neg", X, attrs={str(i): {} for i in range(65)}), ["65 attr"]),
    ],
    "UNIMPLEMENTED": [
        ("the rest of ONNX", header("TfIdfVectorizer", X), ["TfIdfVectorizer", "yet"]),
        ("another dtype of ONNX", neg(dtype="float8e4m3fn"), ["input 0", "float8e4m3fn"]),
        ("such an out_dtype", header("Neg", X, out_dtype="INT4"), ["out_dtype", '"INT4"']),
    ],
}

every_bad_call = pytest.mark.parametrize(
    ("code", "call", "words"),
    [
        pytest.param(code, call, words, id=what)
        for code, calls in BAD_CALLS.items()
        for what, call, words in calls
    ],
)


@every_bad_call
def test_execute_names_the_cause_and_says_that_no_retry_helps(wire, code, call, words):
    with fails(code, *words) as caught:
        wire.unary("Execute", call)
    assert caught.value.retry_after < 0
    assert wire.execute("Abs", X).outputs == [X]


@every_bad_call
def test_a_stream_names_the_cause_and_goes_on(stream, code, call, words):
    stream.send(1, header=call)
    error = stream.finish(1).error
    assert_error(error, code, *words)
    assert error.retry_after == 0
    assert len(error.message) < 1000
    stream.assert_usable()
