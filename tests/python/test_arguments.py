"""What the client takes as inputs and attributes. Both clients share this encoding."""

import ml_dtypes
import numpy as np
import pytest

from tests.e2e.support.asserts import assert_same, fails
from tests.e2e.support.dtypes import ALL
from tests.e2e.support.samples import sample


def unaligned(x):
    return np.frombuffer(b"\0" + x.tobytes(), x.dtype, offset=1).reshape(x.shape)


LAYOUTS = {
    "transposed": lambda x: x.T,
    "strided": lambda x: x[::2, 1::3],
    "reversed": lambda x: x[::-1, ::-1],
    "a column": lambda x: x[:, 1],
    "broadcast": lambda x: np.broadcast_to(x[0], x.shape),
    "unaligned and read-only": unaligned,
}

# The first rides in the header, and the second follows it in several chunks.
small_and_large = pytest.mark.parametrize("shape", [(4, 6), (3000, 300)], ids=["small", "large"])


@small_and_large
@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("dtype", ["bfloat16", "int64"])
def test_inputs_need_not_be_contiguous(kiln, dtype, layout, shape):
    x = LAYOUTS[layout](sample(dtype, shape))
    assert_same(kiln.run("Neg", x), -x)


@small_and_large
@pytest.mark.parametrize("dtype", ["float16", "int32", "float64"])
def test_big_endian_inputs_keep_their_values_and_are_left_alone(kiln, dtype, shape):
    x = sample(dtype, shape)
    swapped = x.astype(x.dtype.newbyteorder(">"))
    before = swapped.tobytes()
    assert_same(kiln.run("Neg", swapped.T), -x.T)
    assert swapped.tobytes() == before


def test_large_inputs_of_different_widths_and_lengths_arrive_whole(kiln):
    inputs = sample("bool", (700, 1001)), sample("int64", (700, 1001)), sample("int64", (2, 1, 1))
    assert_same(kiln.run("Where", *inputs), np.where(*inputs))
    rows = sample("int16", (40, 20_011))
    assert_same(kiln.run("Sub", rows, rows[3]), rows - rows[3])


@pytest.mark.parametrize("dtype", ALL)
def test_a_numpy_scalar_keeps_its_dtype_and_gives_an_array_of_rank_0(kiln, dtype):
    y = kiln.run("Identity", np.ones((), dtype)[()])
    assert isinstance(y, np.ndarray)
    assert_same(y, np.ones((), dtype))


@pytest.mark.parametrize("value", [True, 3, 2**63, 0.1, [], [1, 2], [[0.5], [1]], (True, False)])
def test_python_values_get_the_dtype_that_numpy_gives_them(kiln, value):
    assert_same(kiln.run("Identity", value), np.asarray(value))


@pytest.mark.parametrize(
    ("dtype", "number"),
    [("float16", 0.1), ("float32", 3), ("int8", -3), ("uint64", 2**64 - 1), ("int16", 0.5)],
)
def test_a_python_number_takes_the_dtype_of_the_tensor_beside_it_as_in_numpy(kiln, dtype, number):
    x = sample(dtype, 9)
    assert_same(kiln.run("Sub", number, x), number - x)
    with kiln.upload(x) as handle:
        assert_same(kiln.run("Sub", handle, number), x - number)


def test_a_python_integer_that_does_not_fit_is_refused_rather_than_wrapped(kiln):
    with fails("INVALID_ARGUMENT", "int8 cannot hold 300"):
        kiln.run("Add", np.int8([1]), 300)


HALVES = np.float16([1, -2, 8, 4])


@pytest.mark.parametrize(
    ("op", "inputs", "expected"),
    [
        ("Gather", [HALVES, [0, 2]], np.float16([1, 8])),
        ("Gather", [HALVES, -1], np.float16(4)),
        ("Gather", [HALVES, []], np.float16([])),
        ("Gather", [np.arange(400).astype(np.int8), 300], np.int8(44)),
        ("Clip", [HALVES, 0, 6], np.float16([1, 0, 6, 4])),
        ("Clip", [np.int8([-5, 5]), None, 0], np.int8([-5, 0])),
        ("Clip", [np.int8([-5, 5]), 0.5], np.float64([0.5, 5])),
        ("Pow", [HALVES, 2], np.float16([1, 4, 64, 16])),
        ("Pow", [2, HALVES], np.float16([2, 0.25, 256, 16])),
        ("Pow", [np.float16([-1]), 2049], np.float16([-1])),
        ("Pow", [4, -0.5], np.float64(0.5)),
        ("Reshape", [HALVES, [2, -1]], HALVES.reshape(2, 2)),
        ("Unsqueeze", [HALVES, 0], HALVES[None]),
        ("CumSum", [HALVES, 0], np.float16([1, -1, 7, 11])),
        ("Pad", [HALVES, [1, -3], 9], np.float16([9, 1])),
        ("Range", [0, 10, 4], np.int64([0, 4, 8])),
        ("Range", [0, 1, 0.5], np.float64([0, 0.5])),
        ("Range", [np.int16(0), 10, 4], np.int16([0, 4, 8])),
        ("Where", [[True, False], 1, 0], np.int64([1, 0])),
        ("OneHot", [2049, 2050, np.float16([0, 1])], np.float16(np.arange(2050) == 2049)),
        ("QuantizeLinear", [np.float32([1, -2]), 0.5, 128], np.uint8([130, 124])),
        ("DequantizeLinear", [np.int8([3]), np.float32(0.5), -1], np.float32([2])),
        ("Dropout", [HALVES, 0.5, 0], HALVES),
        ("Add", [1, 0.5], np.float64(1.5)),
        ("Sqrt", [4], np.float64(2)),
    ],
)
def test_a_python_number_or_list_suits_its_place(kiln, op, inputs, expected):
    assert_same(kiln.run(op, *inputs), expected)


def test_the_longest_input_that_decides_a_shape_reaches_the_operator(kiln):
    parts = kiln.run("Split", np.arange(4096), np.ones(4096, np.int64))
    assert_same(np.concatenate(parts), np.arange(4096))


@pytest.mark.parametrize("dtype", ALL)
def test_a_tensor_attribute_keeps_its_dtype_and_bits(client, wait, dtype):
    x = sample(dtype, (3, 4)).T
    assert_same(wait(client.run("Constant", value=x)), x)
    assert_same(wait(client.run("ConstantOfShape", [2], value=x[1, 1])), np.full(2, x[1, 1]))


def test_a_tensor_attribute_keeps_a_nans_payload_and_may_be_empty_or_at_its_limit(kiln):
    for x in (np.uint16([0x7D01]).view(np.float16), np.ones((0, 2)), sample("int8", 1 << 20)):
        y = kiln.run("Constant", value=x)
        assert (y.dtype, y.shape, y.tobytes()) == (x.dtype, x.shape, x.tobytes())


@pytest.mark.parametrize(
    ("value", "dtype"),
    [(3, "int64"), ([0.5], "float32"), ([[1], [2]], "int64"), ([[0.5]], "float32")],
)
def test_a_plain_value_for_a_tensor_attribute_is_int64_or_float32(kiln, value, dtype):
    assert_same(kiln.run("Constant", value=value), np.array(value, dtype))


def test_numpy_values_serve_for_any_attribute(kiln):
    assert_same(kiln.run("LeakyRelu", HALVES, alpha=np.float16(0.5)), np.float16([1, -1, 8, 4]))
    assert_same(kiln.run("Cast", HALVES, to=np.int32(3)), HALVES.astype(np.int8))
    assert_same(kiln.run("Clip", HALVES, min=np.float16(0)), np.float16([1, 0, 8, 4]))
    assert_same(kiln.run("ReduceSum", HALVES, axes=np.array([])), np.float16([11]))
    assert kiln.run("Pad", HALVES, pads=np.array([1, 0]), mode=np.str_("wrap"))[0] == 4


def test_none_is_an_omitted_input_or_attribute(kiln):
    x = np.int32([[1, 2], [3, 4]])
    assert_same(kiln.run("ReduceSum", x, None, keepdims=None), np.int32([[10]]))
    with fails("INVALID_ARGUMENT", "input 0 (A) is missing"):
        kiln.run("Add", None, x)


@pytest.mark.parametrize(
    "axes", [1, np.int8(1), [1], (1,), range(1, 2), np.array([1]), [np.int64(1)]]
)
def test_a_list_attribute_takes_any_integers(kiln, axes):
    x = np.int32([[1, 2], [3, 4]])
    assert_same(kiln.run("ReduceSum", x, axes=axes, keepdims=np.False_), np.int32([3, 7]))


@pytest.mark.parametrize("dtype", ["bfloat16", ml_dtypes.bfloat16, np.dtype("int8"), float, bool])
def test_a_dtype_may_be_a_name_or_a_type(kiln, dtype):
    assert_same(kiln.run("Cast", [1], to=dtype), np.array([1], dtype))
    assert_same(kiln.run("Abs", [-1], out_dtype=dtype), np.array([1], dtype))


@pytest.mark.parametrize(
    ("inputs", "options", "words"),
    [
        ([np.complex64([1])], {}, ["input 0", "complex64"]),
        ([np.zeros(2, "V2")], {}, ["input 0", "ml_dtypes.bfloat16"]),
        ([1, "float32[2]"], {}, ["input 1"]),
        ([[[1, 2], [3]]], {}, ["input 0"]),
        ([{}], {}, ["input 0", "object"]),
        ([10**400], {}, ["input 0"]),
        ([1], {"axis": {}}, ["attribute axis"]),
        ([1], {"axes": [0, "1"]}, ["attribute axes"]),
        ([1], {"axis": 2**63}, ["attribute axis"]),
        ([1], {"out_dtype": complex}, ["complex128"]),
        ([1], {"outputs": -1}, ["options"]),
        ([1], {"timeout": "soon"}, ["options"]),
    ],
)
def test_what_cannot_be_encoded_is_an_invalid_argument_by_name(kiln, inputs, options, words):
    with fails("INVALID_ARGUMENT", "Neg", *words):
        kiln.run("Neg", *inputs, **options)


def test_compile_takes_arrays_and_descriptions_and_refuses_other_text(kiln):
    compiled = kiln.compile("ReduceSum", "fp16[4, 3]", [1])
    assert [(y.dtype, y.shape) for y in compiled.outputs] == [("float16", [4, 1])]
    assert kiln.compile("Add", "int8[]", np.zeros(100_000, np.int8)).outputs[0].shape == [100_000]
    with fails("INVALID_ARGUMENT", "input 0", "float16[4,3]"):
        kiln.compile("Neg", "float16(4)")
