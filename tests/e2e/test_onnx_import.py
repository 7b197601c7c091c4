"""The ways in which an ONNX file may hold a model, and in which it may be broken."""

import subprocess
import sys
import tracemalloc

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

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


@pytest.mark.parametrize("rows", [1, 3000])
@pytest.mark.parametrize("dtype", ALL)
def test_an_initializer_may_hold_typed_values(kiln, dtype, rows):
    values = cast(np.float32([[0, 1], [100, 3]] * rows), dtype)
    if values.dtype.kind in "iu":
        values[0] = np.iinfo(dtype).min, np.iinfo(dtype).max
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


def test_a_function_that_writes_to_an_omitted_input_is_refused(kiln):
    text = """g (float[2] x) => (y) { y = local.F(x) }
        <domain: "local", opset_import: ["": 21]> F (a, b) => (b) { b = Neg(a) }"""
    with fails("INVALID_ARGUMENT", "local.F", '"b"'):
        kiln.load_onnx(parse(text))


def test_a_function_that_calls_itself_is_refused(kiln):
    text = """g (float x) => (y) { y = local.Again(x) }
    <domain: "local", opset_import: ["local": 1]> Again (x) => (y) { y = local.Again(x) }"""
    with fails("INVALID_ARGUMENT", "local.Again calls itself"):
        kiln.load_onnx(parse(text))


def test_an_operator_that_onnx_defines_by_others_is_built_in(kiln):
    text = """g (float[N, 5] x, int64[N] labels) => (float loss) {
        scores = Mul(x, w)
        loss = SoftmaxCrossEntropyLoss<ignore_index = 1>(scores, labels, w)
    }"""
    agrees(kiln, parse(text, w=abs(normal(5))), x=normal(4, 5), labels=np.int64([0, 1, 4, 2]))


def test_all_that_is_wrong_is_named_at_once_before_any_upload(start_server, connect, tmp_path):
    kiln = connect(start_server("--device-memory", "200KiB"))
    text = """g (float[2, 2] x, bool c, string[1] s) => (a, b, d, e, f, h, i, j, k) {
        [first] a = ImageDecoder(x)
        b = ImageDecoder(w)
        d = local.Mystery(x)
        e = local.F(x)
        f = Cast<to = 17>(x)
        h = If<then_branch = t () => (u) { u = Relu<alpha = 1.0>(x) },
               else_branch = e () => (v) { v = StringSplit(s) }>(c)
        i = Constant<value_string = "text">()
        j = Add(x)
        k = Resize<mode = "sinc">(x, , x)
        unused = RegexFullMatch(x)
    }
    <domain: "local", opset_import: ["": 19]> F (x) => (y) { y = Gelu(x) }"""
    path = save_apart(parse(text, w=W), tmp_path)
    (tmp_path / "m.data").write_bytes(bytes(2000))
    words = [
        'ImageDecoder, at "first" and 1 more',
        "local.Mystery",
        "Gelu at opset 19 in local.F",
        "Cast to float8e4m3fn",
        'Relu "u": unknown attribute "alpha"',
        "StringSplit",
        'the type string, at "i"',
        'the type string, for input "s"',
        'Add "j": input 1 (B) is missing',
        'Resize "k": attribute mode: got "sinc"',
        'initializer "w": it needs 240000 bytes from 0, but "m.data" has 2000',
        "--device-memory",
    ]
    with fails("UNIMPLEMENTED", *words) as caught:
        kiln.load_onnx(path)
    assert "RegexFullMatch" not in caught.value.message
    assert [device.peak_bytes for device in kiln.status().devices if device.peak_bytes] == []


def test_a_model_whose_only_call_would_fail_takes_no_name(start_server, connect):
    kiln = connect(start_server())
    kiln.load_onnx(scaling(), "m")
    text = "g (float[2, 3] x) => (y) { r = Reshape(w, s) y = MatMul(x, r) }"
    with fails("INVALID_ARGUMENT", 'MatMul "y"', "float32[300,200]"):
        kiln.load_onnx(parse(text, w=W, s=np.int64([300, -1])), "m")
    assert_same(kiln.model("m").run([W[:1]])[0], W[:1] * W)


def test_a_feature_that_an_operator_lacks_is_refused_at_load(kiln):
    text = """g (float[B, S, 200] x) => (y) {
        y, k, v = com.microsoft.GroupQueryAttention
            <num_heads=2, kv_num_heads=2, qk_output=1>(x, "", "", "", "", a, a)
    }"""
    model = parse(text, a=np.int32(1))
    model.opset_import.append(helper.make_opsetid("com.microsoft", 1))
    with fails("UNIMPLEMENTED", "output_qk"):
        kiln.load_onnx(model)


def test_pytorchs_unbind_drops_its_axis(kiln):
    text = """g (float[2, 3] x) => (y) {
        parts = SplitToSequence<axis=1, keepdims=0>(x, one)
        y = SequenceAt(parts, one)
    }"""
    agrees(kiln, parse(text, one=np.int64(1)), x=X)


def test_the_operators_that_onnx_runtime_had_first_are_onnxs(kiln):
    text = """g (float[1, 2, 4, 4] x, float[1, 3, 3, 2] grid) => (y) {
        sampled = com.microsoft.GridSample<mode="bicubic">(x, grid)
        lower = com.microsoft.Trilu<upper=0>(sampled)
        w = com.microsoft.DequantizeLinear(q, scale)
        y = Add(lower, w)
    }"""
    model = parse(text, opset=17, scale=np.float32(0.5))
    model.graph.initializer.append(four_bit("q", np.array([-8, 7, 3]), TensorProto.INT4))
    model.opset_import.append(helper.make_opsetid("com.microsoft", 1))
    agrees(kiln, model, x=normal(1, 2, 4, 4), grid=normal(1, 3, 3, 2))


def test_metadata_keeps_fixed_sizes_and_the_names_of_axes(kiln):
    text = "g (float[batch, 3, ?] x) => (float[batch, 5] y) { y = Neg(x) }"
    info = kiln.load_onnx(parse(text)).info
    shapes = [(list(v.shape.sizes), list(v.shape.names)) for v in [*info.inputs, *info.outputs]]
    assert shapes == [([-1, 3, -1], ["batch", "", ""]), ([-1, 5], ["batch", ""])]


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
    ("entries", "words"),
    [
        ({"location": "gone"}, "gone"),
        ({"location": "."}, "no regular file"),
        ({"location": "pointer"}, "git lfs pull"),
        ({"offset": 4}, "needs 240000 bytes from 4"),
        ({"offset": -4}, "from -4"),
        ({"offset": "four"}, "four"),
        ({"length": 8}, "its length is 8"),
    ],
)
def test_broken_external_data_is_named(kiln, tmp_path, entries, words):
    path = save_apart(scaling(), tmp_path)
    (tmp_path / "pointer").write_text(LFS_POINTER)
    point_at(path, **entries)
    with fails("INVALID_ARGUMENT", 'initializer "w"', words):
        kiln.load_onnx(path)


def test_bytes_have_no_external_data(kiln, tmp_path):
    with fails("INVALID_ARGUMENT", "m.data", "give the model by its path"):
        kiln.load_onnx(save_apart(scaling(), tmp_path).read_bytes())


def test_each_tensor_may_have_a_file_of_its_own(kiln, tmp_path):
    text = """g () => (y) {
        c = Constant<value = float[1] {0}>()
        f = ConstantOfShape<value = float[1] {0}>(s)
        y = Sum(w, c, f)
    }"""
    model = parse(text, w=W, s=np.int64([300]))
    for node, value in zip(model.graph.node, X[:, :1], strict=False):
        node.attribute[0].t.CopyFrom(numpy_helper.from_array(value))
    with kiln.load_onnx(model) as whole:
        apart = {"all_tensors_to_one_file": False, "size_threshold": 0, "convert_attribute": True}
        onnx.save(model, tmp_path / "m.onnx", save_as_external_data=True, **apart)
        assert len(list(tmp_path.iterdir())) == 5
        assert kiln.load_onnx(tmp_path / "m.onnx").info.hash == whole.info.hash
        assert_close(whole.run(), [W + X[0, 0] + X[1, 0]])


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


def test_a_damaged_model_loads_or_is_refused(kiln):
    text = """g (float[2, 3] x, bool c) => (y, z) {
        k = Constant<value = float[3] {1, 2, 3}>()
        s = Softmax(x)
        y = local.F<k = 1>(s, k, w)
        z = If<then_branch = t () => (u) <int64[1] n = {6}> { u = Reshape(x, n) },
               else_branch = e () => (v) { v = Gather(large, i) }>(c)
    }
    <domain: "local", opset_import: ["": 11]> F <k> (a, b, c) => (y) {
        t = Sum(a, b, c)
        y = Flatten<axis: int = @k>(t)
    }"""
    model = parse(text, opset=11, w=X[0], i=np.int64([1]), large=np.zeros(130, np.float32))
    whole = model.SerializeToString()
    places = np.flatnonzero(np.frombuffer(whole, np.uint8))
    random, outcomes = np.random.default_rng(0), set()
    for _ in range(800):
        damaged = bytearray(whole)
        for place in random.choice(places, random.integers(1, 3)):
            damaged[place] = random.choice([random.integers(256), damaged[place] ^ 1, 0])
        try:
            kiln.load_onnx(bytes(damaged)).delete()
            outcomes.add("OK")
        except opkiln.Error as error:
            outcomes.add(error.code.name)
    assert outcomes - {"RESOURCE_EXHAUSTED"} == {"OK", "INVALID_ARGUMENT", "UNIMPLEMENTED"}


def test_the_client_needs_no_onnx_package_for_a_file(server, tmp_path):
    program = f"""import sys; sys.modules["onnx"] = None; import opkiln
print(opkiln.connect("{server.address}").load_onnx(sys.argv[1]).inputs)"""
    command = [sys.executable, "-c", program, save_apart(scaling(), tmp_path)]
    assert subprocess.check_output(command, text=True) == "['x']\n"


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
    assert not backend.is_compatible(parse("g (uint8[9] x) => (y) { y = ImageDecoder(x) }"))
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


def four_bit(name, values, data_type):
    return helper.make_tensor(name, data_type, values.shape, values.ravel().tolist())


@pytest.mark.parametrize(("data_type", "low"), [(TensorProto.INT4, -8), (TensorProto.UINT4, 0)])
@pytest.mark.parametrize("columns", [1, 301])
def test_a_four_bit_weight_stays_packed_through_movement(kiln, data_type, low, columns):
    random = np.random.default_rng(0)
    w, zero = (random.integers(low, low + 16, (columns, rows)) for rows in (33, 3))
    text = """g (float[N, 33] x) => (y, floats) {
        tw = Transpose(w)
        tz = Transpose(zero)
        d = DequantizeLinear<axis = 0, block_size = 16>(tw, scale, tz)
        y = MatMul(x, d)
        floats = Cast<to = 1>(w)
    }"""
    scale, x = normal(3, columns), normal(2, 33)
    model = parse(text, scale=scale)
    model.graph.initializer.append(four_bit("w", w, data_type))
    constant = helper.make_node("Constant", [], ["zero"], value=four_bit("", zero, data_type))
    model.graph.node.append(constant)
    blocks = np.arange(33) // 16
    y = x @ ((w.T - zero.T[blocks]) * scale[blocks])
    with kiln.load_onnx(model) as loaded:
        assert loaded.info.weight_bytes == (w.size + 1) // 2 + (zero.size + 1) // 2 + scale.nbytes
        assert_close(loaded.run([x]), [y.astype(np.float32), w.astype(np.float32)])


@pytest.mark.parametrize("data_type", [TensorProto.INT4, TensorProto.UINT4])
@pytest.mark.parametrize("zero", ["", ", zero"])
def test_a_four_bit_table_is_gathered_in_blocks(kiln, data_type, zero):
    text = f"""g (int64[N] i) => (float[N, 32] y) {{
        y = com.microsoft.GatherBlockQuantized<block_size = 16>(w, i, scale{zero})
    }}"""
    model = parse(text, scale=normal(5, 2))
    model.opset_import.append(helper.make_opsetid("com.microsoft", 1))
    random = np.random.default_rng(0)
    for name, columns in ("w", 32), ("zero", 2):
        model.graph.initializer.append(
            four_bit(name, random.integers(0, 8, (5, columns)), data_type)
        )
    agrees(kiln, model, i=np.int64([4, 0, 2]))


def test_any_other_use_of_four_bits_is_refused_by_name(kiln):
    text = """g (float[2] x, float s) => (a, b, t) {
        t = Transpose(w)
        a = QuantizeLinear(x, s, t)
        b = CastLike(x, w)
    }"""
    model = parse(text)
    model.graph.initializer.append(four_bit("w", np.int8([1]), TensorProto.INT4))
    with fails(
        "UNIMPLEMENTED", "QuantizeLinear of int4", "CastLike of int4", 'int4, for output "t"'
    ):
        kiln.load_onnx(model)


def test_a_folder_of_models_is_served(start_server, connect, kiln, tmp_path):
    save_apart(scaling(), tmp_path / "blobs")
    served = tmp_path / "served"
    served.mkdir()
    for name in "m.onnx", "m.data":
        (served / name).symlink_to(f"../blobs/{name}")
    (served / "saved.onnx").write_bytes(b"what saved.kiln was made from")
    with kiln.load_onnx(scaling()) as model:
        model.save(served / "saved.kiln")
    (info,) = (other := connect(start_server("--graph-dir", served))).graphs()
    assert (info.hash, info.names, info.read_only) == (model.info.hash, ["m", "saved"], True)
    assert_same(other.model("m").run([W[:1]])[0], W[:1] * W)


@pytest.mark.parametrize("location", ["../model.data", "link", "folder/model.data"])
def test_a_served_model_reads_nothing_outside_its_folder(start_server, connect, tmp_path, location):
    path = save_apart(scaling(), tmp_path / "model")
    (tmp_path / "model/link").symlink_to(
        (tmp_path / "model/m.data").rename(tmp_path / "model.data")
    )
    (tmp_path / "model/folder").symlink_to(tmp_path)
    point_at(path, location=location)
    with fails("NOT_FOUND", "the model m cannot load", "outside the model's folder"):
        connect(start_server("--graph-dir", path.parent)).model("m")
