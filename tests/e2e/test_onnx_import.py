"""The ways in which an ONNX file may hold a model, and in which it may be broken."""

import subprocess
import sys
import tracemalloc

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import opkiln
from opkiln import backend
from tests.e2e.support.asserts import assert_same, fails
from tests.e2e.support.dtypes import ALL, cast
from tests.e2e.support.onnx_models import assert_close, normal, onnx_runtime, parse

X = normal(2, 3)
W = normal(200, 300)
LFS_POINTER = f"version https://git-lfs.github.com/spec/v1\noid sha256:{'0' * 64}\nsize 90387606\n"


def agrees(kiln, model, **feeds):
    with kiln.load_onnx(model) as loaded:
        assert_close(loaded.run(feeds), onnx_runtime(model)(feeds))


def scaling():
    return parse("g (float[N, 300] x) => (float[200, 300] y) { y = Mul(x, w) }", w=W)


def save_apart(model, folder):
    folder.mkdir(exist_ok=True)
    onnx.save(model, folder / "m.onnx", save_as_external_data=True, location="m.data")
    return folder / "m.onnx"


def point_at(path, **entries):
    model = onnx.load(path, load_external_data=False)
    for entry in model.graph.initializer[0].external_data:
        entry.value = str(entries.get(entry.key, entry.value))
    path.write_bytes(model.SerializeToString())


def test_a_path_bytes_and_a_message_are_one_model(kiln, tmp_path):
    path = tmp_path / "Modèle 1.ONNX"
    path.write_bytes(scaling().SerializeToString())
    sources = [path, str(path), path.read_bytes(), scaling(), save_apart(scaling(), tmp_path)]
    models = [kiln.load_onnx(source) for source in sources]
    assert len({model.info.hash for model in models}) == 1
    assert_same(models[0].run({"x": W[:1]})[0], W[:1] * W)


def test_dynamic_axes_take_any_size_and_fixed_ones_only_theirs(kiln):
    text = "g (float[N, 3] x, float[N, ?] y) => (float[7] z) { z = Add(x, y) }"
    model = kiln.load_onnx(parse(text))
    for rows in 0, 1, 5:
        x = normal(rows, 3)
        assert_same(model.run([x, X[:1, :1]])[0], x + X[:1, :1])
    with fails("INVALID_ARGUMENT", '"x"'):
        model.run([X[:, :1], X])
    with fails("INVALID_ARGUMENT", '"x"', "float32"):
        model.run([X.astype(np.float64), X])


@pytest.mark.parametrize("name", ["", "twice", "y", "é" * 300])
def test_nodes_need_no_names_of_their_own(kiln, name):
    model = parse("g (float[2, 3] x) => (y) { a = Neg(x) b = Exp(a) y = Sub(b, a) }")
    for node in model.graph.node:
        node.name = name
    model.graph.node.reverse()
    assert_close(kiln.load_onnx(model).run([X]), [np.exp(-X) + X])


def test_a_tensors_name_may_have_any_length(kiln):
    x, y = "x" * 500, "y" + "x" * 499
    agrees(kiln, parse(f"g (float[2, 3] {x}) => (float[2, 3] {y}) {{ {y} = Neg({x}) }}"), **{x: X})


def test_an_output_may_be_an_input_an_initializer_a_constant_or_there_twice(kiln):
    text = """g (float[2, 3] x) => (x, w, c, y, y) {
        c = Constant<value_ints = [4, 5]>()
        y = Add(x, w)
    }"""
    outputs = kiln.load_onnx(parse(text, w=X[0])).run([X])
    assert_close(outputs, [X, X[0], np.int64([4, 5]), X + X[0], X + X[0]], share=0)


def test_an_initializer_is_a_weight_unless_it_is_overridden(kiln):
    model = parse("g (float[2, 3] x, float[3] w) => (y) { y = Sum(x, w, v) }", w=X[0], v=X[1])
    assert kiln.load_onnx(model).inputs == ["x"]
    assert_same(kiln.load_onnx(model).run([X])[0], X + X[0] + X[1])
    given = kiln.load_onnx(model, override=["v", "w"])
    assert_same(given.run({"x": X, "w": X[1], "v": X[1]})[0], X + X[1] + X[1])
    with fails("INVALID_ARGUMENT", '"u"', "no initializer"):
        kiln.load_onnx(model, override="u")


def test_optional_inputs_and_outputs_may_be_omitted(kiln):
    text = """g (float[2, 3] x) => (float[2, 3] y, float[2, 1] r, float[2, 1] middle) {
        top = Constant<value_float = 0.5>()
        clipped = Clip(x, , top)
        y, , r = LayerNormalization(clipped, w)
        first, middle, last = Split<axis = 1, num_outputs = 3>(x)
    }"""
    agrees(kiln, parse(text, w=X[0]), x=X)


@pytest.mark.parametrize("dtype", ALL)
def test_an_initializer_may_hold_typed_values(kiln, dtype):
    values = cast(np.float32([[0, 1], [100, 3]]), dtype)
    model = parse("g () => (y) { y = Transpose(w) }")
    number = helper.np_dtype_to_tensor_dtype(values.dtype)
    model.graph.initializer.append(helper.make_tensor("w", number, values.shape, values.ravel()))
    assert not model.graph.initializer[0].raw_data
    assert_same(kiln.load_onnx(model).run()[0], values.T)


@pytest.mark.parametrize("indices", [[1, 5], [[0, 1], [1, 2]], [1, 6], [[0, -1], [1, 2]]])
def test_a_sparse_tensor_is_filled_with_zeros(kiln, indices):
    parts = (
        numpy_helper.from_array(np.float32([7, 8]), "w"),
        numpy_helper.from_array(np.int64(indices)),
    )
    sparse = helper.make_sparse_tensor(*parts, [2, 3])
    model = parse("g () => (y) { y = Add(w, c) }")
    model.graph.sparse_initializer.append(sparse)
    model.graph.node.append(helper.make_node("Constant", [], ["c"], sparse_value=sparse))
    if indices in ([1, 5], [[0, 1], [1, 2]]):
        assert kiln.load_onnx(model).run()[0].tolist() == [[0, 14, 0], [0, 0, 16]]
    else:
        with fails("INVALID_ARGUMENT", 'Constant "c"'):
            kiln.load_onnx(model)


def test_a_large_constant_becomes_a_weight_and_equal_small_ones_one_node(kiln):
    large = normal(1000, 600)
    text = """g () => (y) {
        a = Constant<value_float = 2.0>()
        b = Constant<value_float = 2.0>()
        y = Sum(large, a, b)
    }"""
    model = parse(text)
    value = numpy_helper.from_array(large)
    model.graph.node.append(helper.make_node("Constant", [], ["large"], value=value))
    with kiln.load_onnx(model) as loaded:
        assert (loaded.info.nodes, loaded.info.weight_bytes) == (2, large.nbytes)
        assert_same(loaded.run()[0], large + 2 + 2)


def test_functions_are_expanded_with_their_attributes_and_opsets(kiln):
    text = """g (float[2, 3, 4] x) => (float[2, 3, 4] y, float[2, 3, 4] z) {
        t = local.Twice<slope = 0.25>(x)
        y, z = local.Both(t)
    }
    <domain: "local", opset_import: ["": 21, "local": 1]>
    Twice <slope> (x) => (y) {
        t = local.Leak<alpha: float = @slope>(x)
        y = local.Leak(t)
    }
    <domain: "local", opset_import: ["": 21]>
    Leak <alpha: float = 0.5> (x) => (y) { y = LeakyRelu<alpha: float = @alpha>(x) }
    <domain: "local", opset_import: ["": 11]>
    Both <axis> (x, low) => (y, z) {
        y = Softmax<axis: int = @axis>(x)
        z = Clip(x, low)
    }"""
    x = normal(2, 3, 4)
    leaked = np.where(x < 0, x / 8, x)
    softmax = np.exp(leaked) / np.exp(leaked).sum((1, 2), keepdims=True)
    assert_close(kiln.load_onnx(parse(text)).run([x]), [softmax, leaked])


def test_a_function_that_calls_itself_is_refused(kiln):
    text = """g (float x) => (y) { y = local.Again(x) }
    <domain: "local", opset_import: ["local": 1]> Again (x) => (y) { y = local.Again(x) }"""
    with fails("INVALID_ARGUMENT", "local.Again calls itself"):
        kiln.load_onnx(parse(text))


def test_onnx_defines_an_operator_by_the_types_that_reach_it(kiln):
    text = """g (float[N, 5] x, int64[N] labels) => (float loss) {
        scores = Mul(x, w)
        loss = SoftmaxCrossEntropyLoss<ignore_index = 1>(scores, labels, w)
    }"""
    agrees(kiln, parse(text, w=abs(normal(5))), x=normal(4, 5), labels=np.int64([0, 1, 4, 2]))


def test_all_that_is_lacking_is_named_at_once_before_any_upload(start_server, connect):
    kiln = connect(start_server())
    text = """g (float[2, 2] x, bool c, string[1] s) => (a, b, d, e, f, h, i) {
        [first] a = Det(x)
        b = Det(w)
        d = local.Mystery(x)
        e = Bernoulli(x)
        f = Cast<to = 17>(x)
        h = If<then_branch = t () => (u) { u = NonZero(x) }, else_branch = e () => (x) {}>(c)
        i = Constant<value_string = "text">()
        unused = LSTM(x, x, x)
    }"""
    words = [
        'Det, at "first" and 1 more',
        "local.Mystery",
        "RandomUniformLike in Bernoulli",
        "Cast to float8e4m3fn",
        "If, at",
        "NonZero",
        'the type string, at "i"',
        'the type string, for input "s"',
    ]
    with fails("UNIMPLEMENTED", *words) as caught:
        kiln.load_onnx(parse(text, w=W))
    assert "LSTM" not in caught.value.message
    assert [device.peak_bytes for device in kiln.status().devices if device.peak_bytes] == []


def test_external_data_is_not_all_in_memory_at_once(kiln, tmp_path):
    weights = {f"w{i}": np.full(1 << 20, i, np.float32) for i in range(16)}
    path = save_apart(
        parse(f"g () => (y) {{ y = Sum({', '.join(weights)}) }}", **weights), tmp_path
    )
    tracemalloc.start()
    try:
        model = kiln.load_onnx(path)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    with model:
        assert set(model.run()[0].tolist()) == {120}
    assert peak < model.info.weight_bytes / 2


def test_a_hubs_links_to_a_model_and_its_data_are_followed(kiln, tmp_path):
    save_apart(scaling(), tmp_path / "blobs")
    (tmp_path / "snapshot").mkdir()
    for name in "m.onnx", "m.data":
        (tmp_path / "snapshot" / name).symlink_to(f"../blobs/{name}")
    assert_same(kiln.load_onnx(tmp_path / "snapshot/m.onnx").run([W[:1]])[0], W[:1] * W)


def test_external_data_never_comes_from_outside_the_models_folder(kiln, tmp_path):
    path = save_apart(scaling(), tmp_path / "model")
    outside = (tmp_path / "model/m.data").rename(tmp_path / "model.data")
    (tmp_path / "model/link").symlink_to(outside)
    for location in "../model.data", "..\\model.data", outside, "link":
        point_at(path, location=location)
        with fails("INVALID_ARGUMENT", 'initializer "w"', "outside the model's folder"):
            kiln.load_onnx(path)


@pytest.mark.parametrize(
    ("entries", "code", "words"),
    [
        ({"location": "gone"}, "NOT_FOUND", "gone"),
        ({"location": "."}, "INVALID_ARGUMENT", "no regular file"),
        ({"location": "pointer"}, "INVALID_ARGUMENT", "git lfs pull"),
        ({"offset": 4}, "INVALID_ARGUMENT", "needs 240000 bytes from 4"),
        ({"offset": -4}, "INVALID_ARGUMENT", "from -4"),
        ({"offset": "four"}, "INVALID_ARGUMENT", "four"),
        ({"length": 8}, "INVALID_ARGUMENT", "its length is 8"),
    ],
)
def test_broken_external_data_is_named(kiln, tmp_path, entries, code, words):
    path = save_apart(scaling(), tmp_path)
    (tmp_path / "pointer").write_text(LFS_POINTER)
    point_at(path, **entries)
    with fails(code, words):
        kiln.load_onnx(path)
    with fails("INVALID_ARGUMENT", "give the model by its path"):
        kiln.load_onnx(path.read_bytes())


@pytest.mark.parametrize(
    ("contents", "words"),
    [
        (b"", "is empty"),
        (LFS_POINTER.encode(), "git lfs pull"),
        (LFS_POINTER.replace("\n", "\r\n").encode("utf-8-sig"), "git lfs pull"),
        (b"<!DOCTYPE html><title>404</title>", "no ONNX model"),
        (scaling().SerializeToString()[:1000], "cut short"),
        (onnx.ModelProto(graph=scaling().graph).SerializeToString(), "declares no opset"),
        (onnx.ModelProto(ir_version=8).SerializeToString(), "has no graph"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_that_is_no_model_says_why(kiln, tmp_path, contents, words):
    (tmp_path / "m.onnx").write_bytes(contents)
    with fails("INVALID_ARGUMENT", "m.onnx", words):
        kiln.load_onnx(tmp_path / "m.onnx")


def test_what_is_no_file_says_why(kiln, tmp_path):
    with fails("NOT_FOUND", "gone.onnx"):
        kiln.load_onnx(tmp_path / "gone.onnx")
    with fails("INVALID_ARGUMENT", "directory"):
        kiln.load_onnx(tmp_path)
    with fails("INVALID_ARGUMENT", "not GraphProto"):
        kiln.load_onnx(scaling().graph)


def test_a_broken_graph_names_its_fault(kiln):
    with fails("INVALID_ARGUMENT", '"nowhere"'):
        kiln.load_onnx(parse("g (float x) => (y) { y = Add(x, nowhere) }"))
    with fails("INVALID_ARGUMENT", "cycle"):
        kiln.load_onnx(parse("g (float x) => (y) { y = Add(x, z) z = Neg(y) }"))
    short = scaling()
    short.graph.initializer[0].raw_data = b"1234"
    with fails("INVALID_ARGUMENT", 'initializer "w"'):
        kiln.load_onnx(short)


def test_a_damaged_model_loads_or_raises_the_clients_error(kiln):
    text = """g (float[N, 3] x) => (y) {
        c = Constant<value = float[3] {1, 2, 3}>()
        s = Softmax(x)
        y = local.F<k = 1>(s, c, w)
    }
    <domain: "local", opset_import: ["": 11]> F <k> (a, b, c) => (y) {
        t = Sum(a, b, c)
        y = Flatten<axis: int = @k>(t)
    }"""
    whole = parse(text, opset=11, w=X[0]).SerializeToString()
    random, outcomes = np.random.default_rng(0), set()
    for _ in range(400):
        damaged = bytearray(whole)
        damaged[random.integers(len(whole))] = random.integers(256)
        try:
            kiln.load_onnx(bytes(damaged)).delete()
            outcomes.add("OK")
        except opkiln.Error as error:
            outcomes.add(error.code.name)
    assert outcomes == {"OK", "INVALID_ARGUMENT", "UNIMPLEMENTED"}


def test_the_client_works_without_onnx_and_says_when_it_needs_it():
    program = (
        "import sys; sys.modules['onnx'] = None; import opkiln; opkiln.connect().load_onnx('')"
    )
    ended = subprocess.run([sys.executable, "-c", program], capture_output=True, check=False)
    assert b"pip install 'opkiln[onnx]'" in ended.stderr.splitlines()[-1]


def test_the_backend_interface_runs_models_and_nodes(server, kiln, monkeypatch):
    monkeypatch.setenv("OPKILN_TARGET", server.address)
    prepared = backend.prepare(scaling(), rtol=1e-3)
    for inputs in W[:1], [W[:1]], {"x": W[:1]}:
        assert_same(prepared.run(inputs)["y"], W[:1] * W)
    assert_same(backend.run_model(scaling(), [W[:1]], target=kiln)[0], W[:1] * W)

    squeeze = helper.make_node("Squeeze", ["x"], ["y"], axes=[0])
    assert_same(backend.run_node(squeeze, [X[:1]], opset_version=11).y, X[0])
    clip = helper.make_node("Clip", ["x", "", "top"], ["y"])
    assert_same(backend.run_node(clip, [X, np.float32(0)]).y, np.minimum(X, 0))

    assert backend.is_compatible(scaling())
    assert not backend.is_compatible(parse("g (float[2, 2] x) => (y) { y = Det(x) }"))
    assert (backend.supports_device("CPU"), backend.supports_device("CUDA:0")) == (True, False)
    with fails("INVALID_ARGUMENT", "CUDA"):
        backend.prepare(scaling(), "CUDA")


def test_a_written_out_log_sum_exp_keeps_its_digits_and_its_steps(kiln):
    text = """g (float[2,2] x) => (float[] y, float[] z, float[] total) {
        e = Exp(x) total = ReduceSum<keepdims=0>(e, axes) y = Log(total)
        z = ReduceLogSum<keepdims=0>(e, axes) }"""
    model = kiln.load_onnx(parse(text, axes=np.int64([1])))
    y, z, total = model.run([np.float32([[0, -20], [100, 0]])])
    np.testing.assert_allclose([y, z], [[np.exp(-20), 100]] * 2, 1e-6)
    assert total.tolist() == [1, np.inf]
