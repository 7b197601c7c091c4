"""The activations, normalisations and products that ONNX Runtime's optimiser writes."""

import math

import numpy as np

from tests.e2e.support.draws import few, flag, floats, given, maybe, one_of, size
from tests.e2e.support.peers import Call, onnx_reference


def _tokens(rng):
    return floats(rng, few(rng), size(rng), size(rng), scale=2)


def _gelu(x):
    return x * (1 + np.vectorize(math.erf)(x / math.sqrt(2))) / 2


def bias_gelu(rng):
    x = _tokens(rng)
    return Call([x, floats(rng, x.shape[-1])])


def fast_gelu(rng):
    x = _tokens(rng)
    return Call(given([x, maybe(rng, floats(rng, x.shape[-1]))]))


def bias_split_gelu(rng):
    """ONNX Runtime has it only for GPUs."""

    def formula(_, call):
        linear, gate = np.split(np.add(*call.inputs, dtype=float), 2, axis=-1)
        return [np.float32(linear * _gelu(gate))]

    width = 2 * size(rng)
    return Call([floats(rng, few(rng), size(rng), width), floats(rng, width)], peer=formula)


def geglu(rng):
    """In float32, ONNX's reference cancels for a negative gate."""

    def in_float64(op, call):
        wide = Call([x.astype(float) for x in call.inputs], call.attributes, opset=29)
        return [y.astype(np.float32) for y in onnx_reference(op, wide)]

    x = _tokens(rng)
    attributes = {"approximate": one_of(rng, "none", "tanh")}
    return Call([x, floats(rng, *x.shape)], attributes, peer=in_float64)


def local_response_normalisation(rng):
    attributes = {"size": one_of(rng, 1, 3, 5, 41), "alpha": 0.5, "beta": 0.6, "bias": 2.0}
    return Call([floats(rng, few(rng), size(rng), few(rng), size(rng))], attributes)


def simplified_normalisation(rng):
    x, axis = _tokens(rng), one_of(rng, -1, 1, 2)
    attributes = {"axis": axis, "epsilon": one_of(rng, 1e-5, 0.1)}
    return Call([x, floats(rng, *x.shape[axis:])], attributes, outputs=one_of(rng, 1, 2))


def _skip_normalisation(rng, optional_rows):
    x = floats(rng, few(rng), size(rng), 3 + size(rng))
    skip = floats(rng, *one_of(rng, x.shape, x.shape[1:], (1, *x.shape[1:])))
    rows = [maybe(rng, floats(rng, x.shape[-1])) for _ in range(optional_rows)]
    inputs = given([x, skip, floats(rng, x.shape[-1]), *rows])
    return Call(inputs, one_of(rng, {}, {"epsilon": 0.1}), outputs=one_of(rng, 1, 4))


def embed_normalisation(rng):
    batch, length, width = few(rng), size(rng), 3 + size(rng)

    def ids(limit, rows=batch):
        return rng.integers(0, limit, (rows, length), np.int32)

    segments, of_segments = one_of(rng, (None, None), (ids(2), floats(rng, 2, width)))
    mask = np.int32(np.arange(length) <= rng.integers(0, length, (batch, 1)))
    tables = [floats(rng, 50, width), floats(rng, length + 2, width), of_segments]
    rest = [floats(rng, width), floats(rng, width), maybe(rng, mask)]
    positions = maybe(rng, ids(length + 2, one_of(rng, 1, batch)))
    return Call(given([ids(50), segments, *tables, *rest, positions]), outputs=one_of(rng, 2, 3))


def quantised_embed_normalisation(rng):
    ids, segments, *tables = [*embed_normalisation(rng).inputs, None][:8]
    *tables, mask = tables
    dtype = one_of(rng, np.uint8, np.int8)

    def each(draw):
        return [None if table is None else draw(table.shape) for table in tables]

    values = each(lambda shape: rng.integers(0, 256, shape).astype(dtype))
    scales = each(lambda _: np.array(rng.uniform(0.01, 0.1), np.float32))
    zero_points = each(lambda _: rng.integers(0, 256, ()).astype(dtype))
    return Call([ids, segments, *values, mask, *scales, *map(_as_array, zero_points)], outputs=2)


def _as_array(value):
    return None if value is None else np.asarray(value)


def fused_matmul(rng):
    batches = one_of(rng, [], [few(rng)], [2, 3])
    attributes = {"alpha": one_of(rng, 1.0, 0.125, -3.0)}

    def factor(name, matrix):
        attributes[f"trans{name}"] = flag(rng)
        attributes[f"transBatch{name}"] = flag(rng) if batches else 0
        rows, columns = matrix[::-1] if attributes[f"trans{name}"] else matrix
        outer = [rows, *batches] if attributes[f"transBatch{name}"] else [*batches, rows]
        return floats(rng, *outer, columns)

    terms = size(rng)
    return Call([factor("A", (size(rng), terms)), factor("B", (terms, size(rng)))], attributes)


def fused_gemm(rng):
    rows, terms, columns = size(rng), size(rng), 2 + size(rng)
    activation, parameters = one_of(
        rng,
        *((name, {}) for name in ["Relu", "Sigmoid", "Tanh", "Softplus", "Softsign"]),
        *((name, {"alpha": 0.3}) for name in ["LeakyRelu", "Elu", "ThresholdedRelu"]),
        ("HardSigmoid", {"alpha": 0.3, "beta": 0.4}),
        ("Selu", {"alpha": 1.5, "gamma": 1.25}),
    )
    attributes = {"transA": flag(rng), "transB": flag(rng), "alpha": 0.25, "beta": 2.0}
    attributes |= {f"activation_{name}": value for name, value in parameters.items()}
    a, b = floats(rng, rows, terms), floats(rng, terms, columns)
    a, b = (x.T.copy() if attributes[f"trans{n}"] else x for n, x in [("A", a), ("B", b)])
    inputs = given([a, b, maybe(rng, floats(rng, columns))])
    return Call(inputs, attributes | {"activation": activation})


def fused_conv(rng):
    groups, axes = one_of(rng, 1, 1, 3), one_of(rng, 1, 2, 2, 3)
    inputs, outputs = one_of(rng, (1, 1), (3, 5), (16, 20), (20, 33))
    places = [one_of(rng, 3, 6) for _ in range(axes)]
    x = floats(rng, few(rng), groups * inputs, *places)
    w = floats(rng, groups * outputs, inputs, *[3] * axes, scale=(inputs * 3**axes) ** -0.5)
    activation = one_of(
        rng,
        *({"activation": name} for name in ["Relu", "Sigmoid", "Tanh"]),
        {"activation": "LeakyRelu", "activation_params": [0.3]},
        {"activation": "Clip", "activation_params": [-0.5, 1.0]},
        {"activation": "HardSigmoid", "activation_params": [0.3, 0.4]},
    )
    added = [floats(rng, len(w)), floats(rng, len(x), len(w), *places)]
    attributes = {"group": groups, "pads": [1] * 2 * axes, **activation}
    return Call(given([x, w, *(maybe(rng, each) for each in added)]), attributes)


GENERATORS = {
    "GeGLU": geglu,
    "LRN": local_response_normalisation,
    "SimplifiedLayerNormalization": simplified_normalisation,
    "com.microsoft.BiasGelu": bias_gelu,
    "com.microsoft.BiasSplitGelu": bias_split_gelu,
    "com.microsoft.EmbedLayerNormalization": embed_normalisation,
    "com.microsoft.FastGelu": fast_gelu,
    "com.microsoft.FusedConv": fused_conv,
    "com.microsoft.FusedGemm": fused_gemm,
    "com.microsoft.FusedMatMul": fused_matmul,
    "com.microsoft.Gelu": lambda rng: Call([_tokens(rng)]),
    "com.microsoft.QEmbedLayerNormalization": quantised_embed_normalisation,
    "com.microsoft.QuickGelu": lambda rng: Call([_tokens(rng)], one_of(rng, {}, {"alpha": 1.0})),
    "com.microsoft.SkipLayerNormalization": lambda rng: _skip_normalisation(rng, 2),
    "com.microsoft.SkipSimplifiedLayerNormalization": lambda rng: _skip_normalisation(rng, 1),
}
