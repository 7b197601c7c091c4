"""The operators that read or write images at places that they compute, and the Lp pools."""

import itertools
import math

import numpy as np

from tests.e2e.support.dtypes import ALL, FLOATS, cast, is_float
from tests.e2e.support.peer_draws import any_float, call_in, maybe, pick, sizes, some_of, values
from tests.e2e.support.peers import Call, onnx_reference, onnx_runtime

# The weight of a pixel at a distance from the place.
_FILTERS = {
    "linear": lambda d: np.maximum(1 - d, 0),
    "cubic": lambda d: np.select(
        [d <= 1, d < 2], [1.25 * d**3 - 2.25 * d**2 + 1, -0.75 * (d - 1) * (d - 2) ** 2]
    ),
}


def interpolated(image, places, mode="linear", continuation="constant"):
    """Of [C, spatial...] at [points, axes]: pads the image, and weighs all of its pixels."""
    margin = int(np.abs(places).max(initial=0)) + 3
    result = image[None].repeat(len(places), 0)
    for place in places.T:
        size = result.shape[2]
        pixels = np.arange(-margin, size + margin)
        if mode == "nearest":
            weights = pixels == np.rint(place)[:, None]
        else:
            weights = _FILTERS[mode](np.abs(pixels - place[:, None]))
        padding = np.pad(np.eye(size), [(margin, margin), (0, 0)], continuation)
        result = np.einsum("pi,pci...->pc...", weights @ padding, result)
    return result.T


def numpy_grid_sample(_, call):
    (x, grid), given = call.inputs, call.attributes
    aligns, size = given.get("align_corners", 0), np.array(x.shape[2:])
    unit = (grid.astype(float).reshape(len(x), -1, len(size))[..., ::-1] + 1) / 2
    places = unit * (size - 1) if aligns else unit * size - 0.5
    continuation = {
        "zeros": "constant",
        "border": "edge",
        "reflection": "reflect" if aligns else "symmetric",
    }[given.get("padding_mode", "zeros")]
    y = [
        interpolated(image, own, given.get("mode", "linear"), continuation)
        for image, own in zip(x.astype(float), places, strict=True)
    ]
    return [cast(np.reshape(y, x.shape[:2] + grid.shape[1:-1]), x.dtype)]


def grid_sample(rng):
    dtype, axes = (
        pick(rng, any_float(rng), any_float(rng), pick(rng, *ALL)),
        pick(rng, 1, 2, 2, 3, 4),
    )
    x = values(rng, dtype, *sizes(rng, 2, high=3), *sizes(rng, axes, high=6))
    plane = [*sizes(rng, axes - 1, high=3), pick(rng, 1, 5, 19)]
    grid = values(rng, pick(rng, *FLOATS), len(x), *plane, axes)
    attributes = some_of(
        rng,
        align_corners=pick(rng, 0, 1),
        mode=pick(rng, "linear", "nearest", "cubic"),
        padding_mode=pick(rng, "zeros", "border", "reflection"),
    )
    if not is_float(dtype):
        # Quarters make every product exact, so that truncation has one answer.
        grid = cast(np.round(grid.astype(float) * 2) / 2, grid.dtype)
        attributes["mode"] = pick(rng, "linear", "nearest")
        return Call([x, grid], attributes, peer=numpy_grid_sample)
    return call_in("float64", numpy_grid_sample, [x, grid], attributes)


def affine_grid(rng):
    axes, batch = pick(rng, 2, 3), pick(rng, 1, 3)
    size = np.array([batch, 2, *sizes(rng, axes - 1, low=2), pick(rng, 2, 7, 33)])
    theta = values(rng, any_float(rng), batch, axes, axes + 1)
    attributes = some_of(rng, align_corners=pick(rng, 0, 1))
    return call_in("float64", onnx_reference, [theta, size], attributes)


def _regions(rng, dtype, x, is_ordered):
    """Some reach past the image."""
    corners = rng.uniform(-3, max(x.shape[2:]) + 3, (pick(rng, 1, 6), 2, 2)).astype(np.float32)
    corners = np.sort(corners, 1) if is_ordered else corners
    return cast(corners.reshape(-1, 4), dtype), rng.integers(len(x), size=len(corners))


def roi_align(rng):
    dtype = any_float(rng)
    x = values(rng, dtype, pick(rng, 1, 3), pick(rng, 1, 3, 18), *sizes(rng, 2, high=12))
    attributes = some_of(
        rng,
        coordinate_transformation_mode=pick(rng, "half_pixel", "output_half_pixel"),
        mode=pick(rng, "avg", "max"),
        output_height=pick(rng, 1, 2, 4),
        output_width=pick(rng, 1, 2, 4),
        sampling_ratio=pick(rng, 0, 1, 2, 4),
        spatial_scale=pick(rng, 0.25, 1.0, 2.0),
    )
    is_ordered = not attributes.get("sampling_ratio") or pick(rng, True, False)
    inputs = [x, *_regions(rng, dtype, x, is_ordered)]
    return call_in("float64", onnx_runtime, inputs, attributes, opset=16)


def max_roi_pool(rng):
    dtype = any_float(rng)
    x = values(rng, dtype, pick(rng, 1, 3), pick(rng, 1, 3, 18), *sizes(rng, 2, high=12))
    corners, images = _regions(rng, dtype, x, pick(rng, True, True, False))
    rois = np.column_stack([cast(images, dtype), corners])
    attributes = {"pooled_shape": sizes(rng, 2, high=4)}
    attributes |= some_of(rng, spatial_scale=pick(rng, 0.25, 1.0, 2.0))
    return call_in("float32", onnx_runtime, [x, rois], attributes, opset=21)


def _windows(rng, axes):
    """The attributes, the kernel, an image that holds a window, and the number of its windows."""
    attributes = some_of(
        rng,
        strides=sizes(rng, axes, high=3),
        dilations=sizes(rng, axes, high=2),
        pads=sizes(rng, 2 * axes, 0, 2),
    )
    strides, dilations, before, after = _geometry(attributes, axes)
    kernel = np.array(sizes(rng, axes, high=3))
    span = (kernel - 1) * dilations + 1
    image = np.maximum(span - before - after, 1) + sizes(rng, axes, 0, 5)
    counts = (image + before + after - span) // strides + 1
    return attributes, kernel.tolist(), image.tolist(), counts.tolist()


def _geometry(attributes, axes):
    steps = (np.array(attributes.get(name, [1] * axes)) for name in ("strides", "dilations"))
    return *steps, *np.reshape(attributes.get("pads", [0] * 2 * axes), (2, axes))


def _taps(attributes, kernel, counts):
    """Where each tap of each window reads, as [taps, windows, axes]."""
    strides, dilations, before, _ = _geometry(attributes, len(kernel))
    taps, windows = (np.array([*np.ndindex(*shape)]) for shape in (kernel, counts))
    return taps[:, None] * dilations + windows * strides - before


def numpy_deform_conv(_, call):
    (x, w, offset, bias, mask), given = call.inputs, call.attributes
    groups, offset_groups = given.get("group", 1), given.get("offset_group", 1)
    usual = _taps(given, w.shape[2:], offset.shape[2:])
    taps, windows, axes = usual.shape
    places = usual + offset.reshape(-1, taps, axes, windows).swapaxes(2, 3)
    images = x.reshape(len(places), -1, *x.shape[2:])
    columns = np.array([*map(interpolated, images, places.reshape(len(places), -1, axes))])
    if mask is not None:
        columns *= mask.reshape(len(x) * offset_groups, 1, -1)
    y = w.reshape(groups, len(w) // groups, -1) @ columns.reshape(len(x), groups, -1, windows)
    y = y.reshape(len(x), len(w), windows) + (0 if bias is None else bias[:, None])
    return [y.reshape(len(x), len(w), *offset.shape[2:])]


def deform_conv(rng):
    dtype, axes, batch = any_float(rng), pick(rng, 1, 2, 2, 3), pick(rng, 1, 2)
    attributes, kernel, image, counts = _windows(rng, axes)
    attributes |= some_of(
        rng, group=pick(rng, 1, 2), offset_group=pick(rng, 1, 2, 3), kernel_shape=kernel
    )
    groups, taps = attributes.get("group", 1), attributes.get("offset_group", 1) * math.prod(kernel)
    filters = groups * pick(rng, 1, 5)
    inputs = [
        values(rng, dtype, batch, 6, *image),
        values(rng, dtype, filters, 6 // groups, *kernel),
        values(rng, dtype, batch, taps * axes, *counts),
        maybe(rng, values(rng, dtype, filters)),
        maybe(rng, values(rng, dtype, batch, taps, *counts)),
    ]
    return call_in("float64", numpy_deform_conv, inputs, attributes)


def numpy_col2im(_, call):
    x, image, block = call.inputs
    strides, dilations, before, after = _geometry(call.attributes, len(image))
    places = _taps(
        call.attributes,
        block,
        (image + before + after - (block - 1) * dilations - 1) // strides + 1,
    )
    columns = x.reshape(len(x), -1, *places.shape[:2])
    y = np.zeros((*columns.shape[:2], *image), x.dtype)
    for tap, window in itertools.product(*map(range, places.shape[:2])):
        if ((places[tap, window] >= 0) & (places[tap, window] < image)).all():
            y[..., *places[tap, window]] += columns[..., tap, window]
    return [y]


def col2im(rng):
    attributes, block, image, counts = _windows(rng, pick(rng, 1, 2, 2, 3))
    shape = pick(rng, 1, 2), pick(rng, 1, 3, 17) * math.prod(block), math.prod(counts)
    x = values(rng, pick(rng, any_float(rng), pick(rng, *ALL)), *shape)
    return call_in("float64", numpy_col2im, [x, np.array(image), np.array(block)], attributes)


def max_unpool(rng):
    axes = pick(rng, 1, 2, 3)
    x = values(rng, any_float(rng), *sizes(rng, 2 + axes, high=4))
    attributes = {"kernel_shape": sizes(rng, axes, 3, 4)}
    attributes |= some_of(rng, strides=sizes(rng, axes, high=3), pads=sizes(rng, 2 * axes, 0, 1))
    strides, _, before, after = _geometry(attributes, axes)
    image = (np.array(x.shape[2:]) - 1) * strides + attributes["kernel_shape"] - before - after
    asked = maybe(rng, np.array([*x.shape[:2], *image + 1]))
    elements = math.prod([*x.shape[:2], *image] if asked is None else asked)
    inputs = [x, rng.integers(elements, size=x.shape), asked]
    return call_in("float64", onnx_reference, inputs, attributes)


def lp_pool(rng):
    axes = pick(rng, 1, 2, 3)
    kernel = sizes(rng, axes, 2, pick(rng, 3, 6))
    attributes = {"kernel_shape": kernel}
    attributes |= some_of(rng, p=pick(rng, 1, 2, 3, 6), strides=sizes(rng, axes, high=2))
    if rng.integers(3):
        attributes |= some_of(
            rng,
            ceil_mode=pick(rng, 0, 1),
            dilations=sizes(rng, axes, high=2),
            pads=sizes(rng, 2 * axes, 0, 1),
        )
    else:
        attributes["auto_pad"] = pick(rng, "VALID", "SAME_UPPER", "SAME_LOWER")
    x = values(rng, any_float(rng), *sizes(rng, 2, high=3), *sizes(rng, axes, 11, 14))
    return call_in("float32", onnx_runtime, [x], attributes)


def numpy_global_lp_pool(_, call):
    (x,), p = call.inputs, call.attributes.get("p", 2)
    norms = np.linalg.norm(x.reshape(*x.shape[:2], -1), p, axis=2)
    return [norms.reshape(x.shape[:2] + (1,) * (x.ndim - 2))]


def global_lp_pool(rng):
    x = values(rng, any_float(rng), *sizes(rng, pick(rng, 3, 4, 5), high=7))
    return call_in("float64", numpy_global_lp_pool, [x], some_of(rng, p=pick(rng, 1, 2, 3, 6)))


GENERATORS = {
    "GridSample": grid_sample,
    "AffineGrid": affine_grid,
    "RoiAlign": roi_align,
    "MaxRoiPool": max_roi_pool,
    "DeformConv": deform_conv,
    "Col2Im": col2im,
    "MaxUnpool": max_unpool,
    "LpPool": lp_pool,
    "GlobalLpPool": global_lp_pool,
}
