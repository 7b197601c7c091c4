"""The graphs inside an ONNX model's nodes, and values that are no tensors."""

import numpy as np
import pytest
from onnx import helper, numpy_helper

from tests.e2e.support.asserts import assert_same, fails
from tests.e2e.support.onnx_models import assert_close, normal, onnx_runtime, parse

X = normal(2, 3)
W = normal(300, 200)
TRUE, FALSE = np.array(True), np.array(False)


def agrees(kiln, model, *calls):
    expect = onnx_runtime(model)
    with kiln.load_onnx(model) as loaded:
        for feeds in calls:
            assert_close(loaded.run(feeds), expect(feeds))


def branches(first, second):
    """Each multiplies by a weight of its own: an initializer, and a Constant."""
    text = """g (bool c, float[N, 300] x) => (float[N, 200] y) {
        y = If<then_branch = t () => (float[N, 200] r) { r = MatMul(x, w) },
               else_branch = e () => (float[N, 200] r) { p = MatMul(x, w) r = Neg(p) }>(c)
    }"""
    model = parse(text)
    then, otherwise = (attribute.g for attribute in model.graph.node[0].attribute)
    then.initializer.append(numpy_helper.from_array(first, "w"))
    otherwise.node.insert(
        0, helper.make_node("Constant", [], ["w"], value=numpy_helper.from_array(second))
    )
    return model


@pytest.mark.parametrize(("second", "copies"), [(W, 1), (W + 1, 2)], ids=["equal", "unequal"])
def test_branches_share_weights_that_are_equal(kiln, tmp_path, second, copies):
    model, x = branches(W, second), normal(2, 300)
    agrees(kiln, model, {"c": TRUE, "x": x}, {"c": FALSE, "x": x})
    with kiln.load_onnx(model) as loaded:
        assert loaded.info.weight_bytes == copies * W.nbytes
        loaded.save(tmp_path / "m.kiln")
    with kiln.load_graph(tmp_path / "m.kiln") as again:
        assert again.info.hash == loaded.info.hash
        assert_close(again.run([FALSE, x]), [-x @ second])


def test_a_bodys_name_hides_the_outer_one(kiln):
    text = """g (int64 n, float[2, 3] x) => (y) {
        k = Constant<value_float = 2.0>()
        y = Loop<body = b (i, c, x) => (c, z) <float w = {3}> { z = Sum(x, k, w) }>(n, , x)
    }"""
    model = kiln.load_onnx(parse(text, w=np.array(100, np.float32)))
    assert_same(model.run([np.array(2), X])[0], X + 2 + 3 + 2 + 3)


def test_a_loop_of_no_iterations_has_the_declared_dtype_and_shape(kiln):
    text = """g (int64 n, bool go, double[3] x) => (double[?, 3] y) {
        y = Loop<body = b (int64 i, bool c) => (bool d, double[3] z) {
            d = Identity(c)
            z = Neg(x)
        }>(n, go)
    }"""
    calls = [{"n": np.array(n), "go": TRUE, "x": np.float64(X[0])} for n in (0, 2)]
    agrees(kiln, parse(text), *calls)


@pytest.mark.parametrize(
    "nodes",
    [
        "z = Greater(x, x)",
        "z = Identity(i)",
        "t = Cast<to=3>(x) z = Unsqueeze(t, first)",
        "z = If(c) <then_branch = t () => (u) { u = Neg(x) }, else_branch = e () => (x) {}>",
    ],
)
def test_a_loop_of_no_iterations_infers_what_its_body_does_not_declare(kiln, nodes):
    text = f"""g (int64 n, double[3] x) => (y) {{
        y = Loop<body = b (int64 i, bool c) => (c, z) {{ {nodes} }}>(n, "")
    }}"""
    model = kiln.load_onnx(parse(text, first=np.int64([0])))
    none, two = (model.run([np.array(n), np.zeros(3)])[0] for n in (0, 2))
    assert_same(none, two[:0])


def test_a_scan_of_no_slices_infers_what_its_body_does_not_declare(kiln):
    text = """g (int16[4, N] x) => (y) {
        y = Scan<num_scan_inputs=1, scan_input_axes=[1], body = b (e) => (z) { z = Neg(e) }>(x)
    }"""
    (y,) = kiln.load_onnx(parse(text)).run([np.zeros((4, 0), np.int16)])
    assert_same(y, np.zeros((0, 4), np.int16))


def test_functions_and_bodies_hold_each_other(kiln):
    text = """g (bool c, float[2, 3] x) => (y) {
        y = If<then_branch = t () => (r) { s = local.Pick<by = 2.0>(c, x)
                                        r = local.Pick<by = 3.0>(c, s) },
               else_branch = e () => (r) { r = local.Pick<by = 5.0>(c, x) }>(c)
    }
    <domain: "local", opset_import: ["": 21]> Pick <by> (c, x) => (y) {
        y = If<then_branch = t () => (r) { k = Constant<value_float: float = @by>() r = Mul(x, k) },
               else_branch = e () => (r) { r = LeakyRelu<alpha: float = @by>(x) }>(c)
    }"""
    model = kiln.load_onnx(parse(text))
    assert_same(model.run([TRUE, X])[0], X * 2 * 3)
    assert_same(model.run([FALSE, X])[0], np.where(X < 0, X * 5, X))


def test_a_function_that_is_called_twice_has_its_weight_once(kiln):
    text = """g (float[300, 200] x) => (y) { t = local.Shift(x) y = local.Shift(t) }
    <domain: "local", opset_import: ["": 21]> Shift (x) => (y) { y = Add(x, w) }"""
    model = parse(text)
    constant = helper.make_node("Constant", [], ["w"], value=numpy_helper.from_array(W))
    model.functions[0].node.append(constant)
    with kiln.load_onnx(model) as loaded:
        assert loaded.info.weight_bytes == W.nbytes
        assert_same(loaded.run([W])[0], W + W + W)


@pytest.mark.parametrize("directions", ["", "directions = [1],"])
def test_the_first_scan_has_a_batch(kiln, directions):
    text = f"""g (float[2, 3] s, float[2, 4, 3] x) => (float[2, 3] t, float[2, 4, 3] y) {{
        t, y = Scan<{directions} num_scan_inputs = 1,
            body = b (float[3] a, float[3] e) => (float[3] n, float[3] o) {{
                n = Add(a, e)
                o = Mul(n, e)
            }}>("", s, x)
    }}"""
    agrees(kiln, parse(text, opset=8), {"s": X, "x": normal(2, 4, 3)})
    with fails("UNIMPLEMENTED", "sequence_lens"):
        kiln.load_onnx(parse(text.replace('""', "lengths"), opset=8, lengths=np.int64([4, 2])))


def test_sequences_and_optionals_are_inputs_and_outputs(kiln):
    text = """g (seq(float[N]) s, optional(float[3]) o)
        => (seq(float[N]) t, bool has, optional(seq(float)) none) {
        t = SequenceMap<body = b (x) => (y) { y = Neg(x) }>(s)
        has = OptionalHasElement(o)
        none = Optional<type: type_proto = seq(float)>()
    }"""
    model = kiln.load_onnx(parse(text))
    kinds = [(v.sequence, v.optional) for v in [*model.info.inputs, *model.info.outputs]]
    assert kinds == [(True, False), (False, True), (True, False), (False, False), (True, True)]
    t, has, none = model.run([[X[0], X[1, :1]], None])
    assert_close([*t, has], [-X[0], -X[1, :1], FALSE])
    assert none is None
    with fails("UNIMPLEMENTED", "the type map", "the type sequence of sequence"):
        kiln.load_onnx(parse("g (map(int64, float) m, seq(seq(float)) s) => (m) {}"))


@pytest.mark.parametrize(
    ("node", "words"),
    [
        ("If<then_branch = t () => (x) {}>(c)", "else_branch is missing"),
        ("If<then_branch = t (a) => (a) {}, else_branch = e () => (x) {}>(c)", "has 1 inputs"),
        ("Loop<body = b (i, d, a) => (d) {}>(, c, x)", "has 1 outputs, but needs 2"),
        ("Relu<body = b () => (x) {}>(x)", 'takes no graph "body"'),
        ("If<then_branch = t () => (x) {}, else_branch = e () => (nowhere) {}>(c)", "nowhere"),
    ],
)
def test_a_body_that_does_not_suit_its_node_is_refused(kiln, node, words):
    with fails("INVALID_ARGUMENT", words):
        kiln.load_onnx(parse(f"g (bool c, float[N] x) => (y) {{ y = {node} }}"))
