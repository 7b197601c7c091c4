"""Random calls of the convolutions, the pools and Resize."""

import math

import numpy as np

from tests.e2e.support.calls.draw import ranks_from
from tests.e2e.support.calls.products import bulk, width
from tests.e2e.support.oracle.matrices import BYTES

_AUTO_PADS = ["SAME_UPPER", "SAME_LOWER", "VALID"]


def _sliding(draw, lengths):
    """A kernel's shape, and the options that slide it over the input."""
    sizes, auto_pad = draw.shape[2:], draw.pick(*["NOTSET"] * 5, *_AUTO_PADS)
    options = draw.some(
        strides=[[draw.pick(1, 2, 2, 3) for _ in sizes]],
        dilations=[[draw.pick(1, 1, 2, 3) for _ in sizes]],
        pads=[[draw.pick(0, 1, 1, 2) for _ in 2 * sizes]],
    )
    if auto_pad != "NOTSET":
        options.pop("pads", None)
        options["auto_pad"] = auto_pad
    pads = options.get("pads", [0] * 2 * len(sizes))
    kernel = []
    for axis, dilation in enumerate(options.get("dilations", [1] * len(sizes))):
        room = sizes[axis] + pads[axis] + pads[len(sizes) + axis]
        most_taps = min(2_000_000 // bulk(draw.shape), 150) // bulk(kernel)
        fitting = [k for k in lengths if (k - 1) * dilation < room and k <= most_taps]
        kernel.append(draw.pick(*fitting or [1]))
    return kernel, options


def _grouped(draw):
    """The groups, the output channels of each, the kernel and the options of a convolution."""
    kernel, options = _sliding(draw, [1, 2, 3, 3, 5])
    channels = draw.shape[1]
    groups = draw.pick(1, *[g for g in (1, 2, 3, 5, channels) if g and channels % g == 0])
    outputs = width(draw, bulk([*draw.shape, *kernel]) // 2)
    outputs = draw.pick(1, 1, min(outputs, 2)) if groups == channels > 1 else outputs
    return groups, outputs, kernel, options | {"group": groups} | draw.some(kernel_shape=[kernel])


def _conv(draw):
    groups, outputs, kernel, options = _grouped(draw)
    w = draw.tensor([groups * outputs, draw.shape[1] // groups, *kernel])
    return [draw.tensor(), w, draw.pick(None, draw.tensor([len(w)]))], options


def _conv_integer(draw):
    (x, w, _), options = _conv(draw)
    w = draw.tensor(w.shape, draw.pick(*BYTES))
    w_zero = draw.pick(None, *(draw.tensor(shape, w.dtype.name) for shape in ([], [len(w)])))
    return [x, w, draw.pick(None, draw.tensor([])), w_zero], options


def _conv_transpose(draw):
    draw.shape[2:] = [max(min(size, 300), 1) for size in draw.shape[2:]]
    groups, outputs, kernel, options = _grouped(draw)
    sizes = draw.shape[2:]
    strides = options.get("strides", [1] * len(sizes))
    outputs = max(outputs // math.prod(strides), 1)
    options |= draw.some(output_padding=[[draw.between(0, stride - 1) for stride in strides]])
    if "pads" in options:
        limits = zip(options["pads"], 2 * sizes, strict=True)
        options["pads"] = [min(pad, size // 2) for pad, size in limits]
    elif draw.pick(False, True):
        options["output_shape"] = [
            size * stride + draw.between(-1, 1) for size, stride in zip(sizes, strides, strict=True)
        ]
    w = draw.tensor([draw.shape[1], outputs, *kernel])
    return [draw.tensor(), w, draw.pick(None, draw.tensor([groups * outputs]))], options


def _pool(draw, **choices):
    kernel, options = _sliding(draw, [1, 2, 2, 3, 3, 5, 17, 70, *draw.shape[2:]])
    kernel = [max(taps, 1) for taps in kernel]
    options |= draw.some(ceil_mode=[0, 1], **choices)
    return [draw.tensor()], options | {"kernel_shape": kernel}


def _resize(draw):
    modes = ["nearest"] if draw.dtype == "bool" else ["nearest", "linear", "cubic"]
    options = {"mode": draw.pick(*modes)} | draw.some(
        coordinate_transformation_mode=[
            *["half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners"],
            *["asymmetric", "tf_crop_and_resize", "tf_half_pixel_for_nn"],
        ],
        nearest_mode=["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"],
        antialias=[0, 1],
        exclude_outside=[0, 1],
        cubic_coeff_a=[-0.5],
        extrapolation_value=[7.0],
    )
    resized = draw.axes()[:2] or [draw.axis()]
    options |= draw.some(axes=[resized])
    axes = options.get("axes", range(draw.rank))
    changes = [axis % draw.rank in np.mod(resized, draw.rank) for axis in axes]
    factors = [0.15, 0.5, 1 / 3, 0.6, 0.75, *[1.2, 1.5, 2, 2.3] * (bulk(draw.shape) < 50_000)]
    scales = [draw.pick(*factors) if change else 1 for change in changes]
    values = {"roi": None, "scales": np.float32(scales), "sizes": None}
    if options.get("coordinate_transformation_mode") == "tf_crop_and_resize":
        ends = [draw.pick((0.25, 0.75), (-0.25, 1), (1, 0.125)) if c else (0, 1) for c in changes]
        values["roi"] = np.float32(ends).T.ravel()
    if draw.pick(False, True):
        sizes = [math.ceil(draw.shape[a] * scale) for a, scale in zip(axes, scales, strict=True)]
        values |= {"scales": None, "sizes": np.int64(sizes)}
        if "axes" in options:
            options |= draw.some(keep_aspect_ratio_policy=["stretch", "not_larger", "not_smaller"])
    if draw.pick(False, True):
        return [draw.tensor(), *values.values()], options
    return [draw.tensor()], options | {k: v.tolist() for k, v in values.items() if v is not None}


GENERATORS = {
    "Conv": (_conv, [3, 4, 4, 5]),
    "ConvInteger": (_conv_integer, [3, 4, 4, 5]),
    "ConvTranspose": (_conv_transpose, [3, 4, 4, 5]),
    "MaxPool": (lambda draw: _pool(draw, outputs=[1, 2], storage_order=[0, 1]), [3, 4, 4, 5]),
    "AveragePool": (lambda draw: _pool(draw, count_include_pad=[0, 1]), [3, 4, 4, 5]),
    "GlobalMaxPool": (lambda draw: ([draw.tensor()], {}), ranks_from(2, 6)),
    "GlobalAveragePool": (lambda draw: ([draw.tensor()], {}), ranks_from(2, 6)),
    "Resize": (_resize, ranks_from(1, 5)),
}
