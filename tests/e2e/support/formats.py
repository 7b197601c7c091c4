"""Where each tensor format puts its elements, by NumPy's pad, reshape and transpose."""

import math
from functools import cache

import numpy as np

from opkiln import Tensor

PLAIN_BY_RANK = {4: ["NCHW", "NHWC", "HWCN"], 5: ["NCDHW", "NDHWC"]}
BLOCKED = ["NC1HWC0", "NDC1HWC0", "FRACTAL_NZ", "FRACTAL_Z"]

# NumPy spells a dtype in Python each time, which small calls would notice.
_spell = cache(str)


def plain_formats(rank):
    return ["ND", *PLAIN_BY_RANK.get(rank, [])]


def blocked_formats(rank):
    by_name = {4: ["NC1HWC0", "FRACTAL_Z"], 5: ["NDC1HWC0"]}.get(rank, [])
    return by_name + ["FRACTAL_NZ"] * (2 <= rank <= 6)


def lanes_of(dtype):
    """C0."""
    return 32 if np.dtype(dtype).itemsize == 1 else 16


def permute(x, source, target):
    """From one plain format to another. ND means channels first."""
    if source == target:
        return x
    source, target = (PLAIN_BY_RANK[x.ndim][0] if f == "ND" else f for f in (source, target))
    return x.transpose([source.index(letter) for letter in target])


def _split(x, axis, lanes, padding):
    """Pads an axis to whole blocks, and makes it two: the blocks, and the lanes."""
    axis %= x.ndim
    before, size, after = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
    filler = np.full((*before, -size % lanes, *after), padding, x.dtype)
    return np.concatenate([x, filler], axis).reshape(*before, -(-size // lanes), lanes, *after)


def _block(x, ori_format, target, lanes, padding):
    if target == "FRACTAL_NZ":
        return np.moveaxis(_split(_split(x, -1, lanes, padding), -3, 16, padding), -2, -4)
    x = _split(permute(x, ori_format, "ND"), 1, lanes, padding)
    if target == "NC1HWC0":
        return np.einsum("nclhw->nchwl", x)
    if target == "NDC1HWC0":
        return np.einsum("ncldhw->ndchwl", x)
    x = np.einsum("nrclhw->chwnrl", _split(x, 0, 16, padding))
    return x.reshape(math.prod(x.shape[:3]), *x.shape[3:])


def _join(x, axis, size):
    """The inverse of `_split`, for an axis that had this size."""
    before, (blocks, lanes, *after) = x.shape[:axis], x.shape[axis:]
    return x.reshape(*before, blocks * lanes, *after)[(slice(None),) * axis + (slice(size),)]


def _unblock(data, ori_shape, ori_format, source):
    if source == "FRACTAL_NZ":
        rows = len(ori_shape) - 2
        x = _join(np.moveaxis(data, -4, -2), rows, ori_shape[-2])
        return _join(x, rows + 1, ori_shape[-1])
    n, c, *image = permute(np.broadcast_to(0, ori_shape), ori_format, "ND").shape
    if source == "NC1HWC0":
        x = np.einsum("nchwl->nclhw", data)
    elif source == "NDC1HWC0":
        x = np.einsum("ndchwl->ncldhw", data)
    else:
        x = data.reshape(-(-c // data.shape[-1]), *image, *data.shape[1:])
        x = _join(np.einsum("chwnrl->nrclhw", x), 0, n)
    return permute(_join(x, 1, c), "ND", ori_format)


def stored(x, ori_format, target=None, padding=0):
    """`x`, whose axes are those of `ori_format`, as the client holds it in the format `target`."""
    target = target or ori_format
    if target not in BLOCKED:
        x = permute(x, ori_format, target)
        return x if target == "ND" else Tensor(x, format=target)
    data = _block(x, ori_format, target, lanes_of(x.dtype), padding)
    return Tensor(data, format=target, ori_shape=x.shape, ori_format=ori_format)


def dirty(x, ori_format, target):
    """Like `stored`, with padding that would spoil any result that it reached."""
    all_ones = np.full(x.dtype.itemsize, 0xFF, np.uint8).view(x.dtype)[0]
    return stored(x, ori_format, target, np.iinfo(x.dtype).max if x.dtype.kind == "i" else all_ones)


def format_of(tensor):
    return tensor.format if isinstance(tensor, Tensor) else "ND"


def data_of(tensor):
    return tensor.data if isinstance(tensor, Tensor) else tensor


def original(tensor):
    """The array before any blocking, and its plain format."""
    if format_of(tensor) not in BLOCKED:
        return data_of(tensor), format_of(tensor)
    x = _unblock(tensor.data, tensor.ori_shape, tensor.ori_format, tensor.format)
    return x.copy(), tensor.ori_format


def describe(tensor):
    """As the command line writes it: int8[1,1,4,5,32]:NC1HWC0:NHWC[1,4,5,3]."""
    data, name = data_of(tensor), format_of(tensor)
    text = f"{_spell(data.dtype)}{list(data.shape)}" + f":{name}" * (name != "ND")
    if name in BLOCKED:
        text += f":{tensor.ori_format}{list(tensor.ori_shape)}"
    return text.replace(" ", "")
