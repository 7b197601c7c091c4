"""What a load learns from trial calls: which models it refuses, and which may take a name."""

import numpy as np
import pytest
from onnx import helper

from tests.e2e.support.asserts import assert_same, fails
from tests.e2e.support.onnx_models import assert_close, normal, onnx_runtime, parse
from tests.e2e.support.server import Server

W = normal(200, 300)
WORKING = parse("g (float[N] x) => (y) { y = Neg(x) }")
WEIGHTS = {
    "w": W,
    "v": normal(300),
    "long": normal(400),
    "k": normal(4, 3, 3, 3),
    "lw": normal(1, 8, 200),
    "lr": normal(1, 8, 2),
    "a": np.int32(1),
    "one": np.int64([1]),
    "rest": np.int64([-1]),
    "heads": np.int64([0, 0, 7, 30]),
    "rows": np.int64([-1, 200]),
    "odd": np.int64([-1, 13]),
}

# The mask is as long as the past and the new tokens together, which only its name says.
DECODER_INPUTS = 'float[B, S, 200] x, float[B, P, 200] past, float[B, "{}"] mask'
DECODER = """
    keys = Concat<axis=1>(past, x)
    column = Unsqueeze(mask, rest)
    t = Concat<axis=2>(keys, column)
"""


def model_of(inputs, nodes):
    model = parse(f"g ({inputs}) => (y) {{ {nodes} }}", **WEIGHTS)
    model.opset_import.append(helper.make_opsetid("com.microsoft", 1))
    return model


@pytest.fixture(scope="module")
def own_server(binary):
    """Its graphs have names."""
    with Server(binary) as server:
        yield server


@pytest.fixture
def named(own_server, connect):
    """A client whose model "m" works."""
    kiln = connect(own_server)
    kiln.load_onnx(WORKING, "m")
    return kiln


def assert_still_works(kiln):
    assert_same(kiln.model("m").run([np.float32([2])])[0], np.float32([-2]))


def branches(first, second, output="y"):
    return f"""{output} = If(c) <then_branch = t() => (u) {{ {first} }},
                                 else_branch = e() => (u) {{ {second} }}>"""


@pytest.mark.parametrize(
    ("nodes", "cause"),
    [
        ("t = Transpose(w) y = MatMul(x, t)", "200 columns against 300 rows"),
        ("y = Add(x, v)", "200 against 300"),
        ("y = Reshape(x, heads)", "cannot reshape"),
        ("y = Softmax<axis=3>(x)", "axis 3 is out of range"),
        ("y = Transpose<perm=[1, 0]>(x)", "must name each axis"),
        ("t = MatMul(x, w) y = Concat<axis=1>(x, t)", "only along axis 1"),
        ("y = Squeeze(x, rest)", "has size 200"),
        ("y = com.microsoft.BiasGelu(x, v)", "must have the shape [200]"),
        ("t = Reshape(w, odd) y = Add(x, t)", "cannot reshape float32[200,300]"),
        ("g = Greater(x, x) y = CumSum(g, a)", "bool"),
        ("t = Transpose<perm=[0, 2, 1]>(x) p = MaxPool<kernel_shape=[9]>(t) y = Not(p)", 'Not "y"'),
        ("t = MatMul(x, w) y = LSTM<hidden_size=2>(t, lw, lr)", "but must be float32[1,8,300]"),
        ("h = LSTM<hidden_size=2>(x, lw, lr) y = MatMul(h, w)", "2 columns against 200 rows"),
        ("n = NonZero(x) f = Cast<to=1>(n) t = Transpose(f) y = MatMul(t, w)", "3 columns"),
        ("r = RandomNormalLike(x) y = Add(r, v)", "200 against 300"),
        ("s = SplitToSequence(x) t = SequenceAt(s, a) y = Not(t)", 'Not "y"'),
        (branches("n = Not(x) u = Identity(n)", "u = Neg(x)"), 'Not "n"'),
        (branches("u = Add(x, v)", "u = Mul(x, v)"), "both branches fail"),
        (branches("u = Abs(x)", "u = Neg(x)", "z") + " y = Add(z, v)", "against"),
    ],
)
def test_a_model_that_no_sizes_could_run_is_refused(named, nodes, cause):
    broken = model_of("float[B, S, 200] x, bool c", nodes)
    for name in "m", None:
        with fails("INVALID_ARGUMENT", cause):
            named.load_onnx(broken, name)
    assert_still_works(named)


@pytest.mark.parametrize("length", ["P + S", "P + 1", "total"])
def test_trials_get_past_a_decoders_cache(named, length):
    inputs = DECODER_INPUTS.format(length)
    with fails("INVALID_ARGUMENT", "201 columns against 200 rows"):
        named.load_onnx(model_of(inputs, DECODER + "y = MatMul(t, w)"))
    named.load_onnx(model_of(inputs, DECODER + "y = Neg(t)"), "m")


def test_a_declared_dtype_that_no_call_gives_is_refused(named):
    with fails("INVALID_ARGUMENT", 'output "y"', "int32"):
        named.load_onnx(parse("g (float[N] x) => (int32[N] y) { y = Neg(x) }"))


def test_faults_of_shapes_are_named_with_each_other_and_with_all_others(named):
    nodes = """
        image = ImageDecoder(x) hidden = Not(image) half = Add(x)
        sum = Add(x, v) far = Softmax<axis=5>(x) flipped = Not(x)
        y = Sum(hidden, half, sum, far, flipped)"""
    words = "ImageDecoder", 'Add "half"', 'Add "sum"', 'Softmax "far"', 'Not "flipped"'
    with fails("UNIMPLEMENTED", *words) as caught:
        named.load_onnx(model_of("float[B, 200] x", nodes))
    assert "hidden" not in caught.value.message
    with fails("UNIMPLEMENTED", "ImageDecoder", '"nowhere"'):
        named.load_onnx(model_of("float[B, 200] x", "i = ImageDecoder(x) y = Add(i, nowhere)"))


@pytest.mark.parametrize(
    ("inputs", "nodes", "shapes"),
    [
        ("float[B, C] x", "y = MatMul(x, w)", [(1, 200)]),
        ("float[B, 1] x", "t = Transpose(x) y = MatMul(t, w)", [(200, 1)]),
        ("float[N, N] x", "t = MatMul(w, x) y = MatMul(t, w)", [(300, 200)]),
        ("float[B, C, H, W] x", "y = Conv(x, k)", [(1, 3, 5, 5)]),
        ("float[B, H, W] x", "t = Flatten(x) y = MatMul(t, w)", [(1, 10, 20)]),
        ("float[N] x", "y = Reshape(x, odd)", [(26,)]),
        ("float[N] x", "t = Concat<axis=0>(x, x, v) y = Add(t, long)", [(50,)]),
        ("float[N] x, float[N] z", "t = Concat<axis=0>(x, z) y = MatMul(t, w)", [(50,), (150,)]),
        (
            "float[N] x, float[M] z",
            "m = Shape(z) s = Concat<axis=0>(m, rest) t = Reshape(x, s) y = MatMul(t, w)",
            [(400,), (2,)],
        ),
        (
            "float[1, 1, S] x",
            "t = MaxPool<kernel_shape=[1], strides=[500]>(x) y = MatMul(t, w)",
            [(1, 1, 100_000)],
        ),
        (
            "float[N] x",
            "n = NonZero(x) f = Cast<to=1>(n) t = Reshape(f, rows) y = MatMul(t, w)",
            [(400,)],
        ),
    ],
)
def test_trials_learn_the_sizes_that_a_model_needs(named, inputs, nodes, shapes):
    model = model_of(inputs, nodes)
    feeds = {name: normal(*shape) for name, shape in zip("xz", shapes, strict=False)}
    assert_close(named.load_onnx(model, "m").run(feeds), onnx_runtime(model)(feeds), 1e-4)


def test_a_branch_that_cannot_run_stops_nothing(named):
    model = model_of("float[B, 200] x, bool c", branches("u = Add(x, v)", "u = Neg(x)"))
    assert_same(named.load_onnx(model, "m").run([W[:1, :200], np.False_])[0], -W[:1, :200])


def needs_an_odd_size(factor):
    """Its input must have 7 + 12 elements, which no clash says."""
    text = "g (float[N] x) => (y) { p, q = Split(x, parts) y = Mul(q, factor) }"
    return parse(text, parts=np.int64([7, 12]), factor=np.float32(factor))


def test_a_model_in_doubt_loads_but_takes_a_name_only_from_its_like(named):
    x = normal(19)
    with fails("FAILED_PRECONDITION", 'the name "m" stays', 'Split "p"', "delete"):
        named.load_onnx(needs_an_odd_size(2), "m")
    assert_still_works(named)
    assert_same(named.load_onnx(needs_an_odd_size(2)).run([x])[0], 2 * x[7:])
    for factor in 2, 3:
        named.load_onnx(needs_an_odd_size(factor), "odd")
        assert_same(named.model("odd").run([x])[0], factor * x[7:])


def test_a_loop_whose_first_iteration_fails_takes_no_name(named):
    nodes = """y = Loop<body = b (int64 i, bool c, s) => (c, u) { u = Add(s, v) }>(n, "", x)"""
    with fails("FAILED_PRECONDITION", "200 against 300"):
        named.load_onnx(model_of("float[B, 200] x, int64 n", nodes), "m")
    assert_still_works(named)


def test_a_fault_behind_a_loop_that_keeps_its_shapes_takes_no_name(named):
    loop = """t = Loop<body = b (int64 i, bool c, s) => (c, u) { u = Neg(s) }>(n, "", x)"""
    with fails("FAILED_PRECONDITION", "200 against 300"):
        named.load_onnx(model_of("float[B, 200] x, int64 n", f"{loop} y = Add(t, v)"), "m")
    assert_still_works(named)


def test_a_constant_index_that_is_out_of_range_is_refused(named):
    with fails("INVALID_ARGUMENT", "Gather", "30"):
        named.load_onnx(model_of("float[20, 4] x", "y = Gather(x, heads)"), "m")
    assert_still_works(named)


@pytest.mark.parametrize("start", [48_000, 5_000_000])
def test_a_slice_that_starts_past_every_guess_is_no_certain_fault(named, start):
    text = "g (float[N, T] x) => (y) { s = Slice(x, start, end, axis) y = MatMul(s, w) }"
    bounds = {"start": np.int64([start]), "end": np.int64([start + 200]), "axis": np.int64([1])}
    x = normal(1, start + 200)
    assert_close(named.load_onnx(parse(text, w=W, **bounds)).run([x]), [x[:, start:] @ W], 1e-4)


def test_a_branch_skips_the_work_of_outputs_that_are_not_asked_for(named):
    model = parse("""g (bool c, float[N] x, int64[1] i) => (y, z) {
        y, z = If<then_branch = t () => (p, q) { p = Neg(x) q = Gather(x, i) },
                  else_branch = e () => (r, s) { r = Abs(x) s = Exp(x) }>(c)
    }""")
    loaded, x = named.load_onnx(model), normal(3)
    assert_same(loaded.run([np.True_, x, [9]], outputs=["y"])[0], -x)
    assert_same(loaded.run([np.True_, x, [1]], outputs=["z"])[0], x[1:2])
    with fails("INVALID_ARGUMENT", "Gather", "9"):
        loaded.run([np.True_, x, [9]])


def test_a_sequence_is_read_before_it_grows_so_that_it_needs_no_copy(named):
    model = parse("""g (seq(float[]) s, float[2] x, int64 i) => (seq(float[]) t, y) {
        t = SequenceInsert(s, x)
        y = SequenceAt(s, i)
    }""")
    loaded, feeds = named.load_onnx(model), [[normal(2)], normal(2) + 1, -1]
    steps = loaded.explain(feeds)
    assert steps.index("SequenceAt") < steps.index("SequenceInsert")
    longer, last = loaded.run(feeds)
    assert_same(last, feeds[0][0])
    assert_same(longer[1], feeds[1])


@pytest.mark.parametrize("rows", [1, 2])
def test_an_if_that_shapes_decide_is_planned_as_its_branch(named, rows):
    nodes = "s = Shape<end=1>(x) c = Equal(s, one) " + branches("u = Add(x, p)", "u = Mul(x, q)")
    model = parse(
        f"g (float[B, 5000] x) => (y) {{ {nodes} }}",
        one=np.int64([1]),
        p=normal(5000, seed=1),
        q=normal(5000, seed=2),
    )
    feeds = {"x": normal(rows, 5000)}
    with named.load_onnx(model) as loaded:
        assert_close(loaded.run(feeds), onnx_runtime(model)(feeds))
        fused = str(loaded.explain(feeds)).split("== Fuse ==")[1].split("\n==")[0]
    assert ("= add" in fused, "= mul" in fused) == (rows == 1, rows == 2)
