"""Turns the feeds of a model into the inputs of a call."""

from collections.abc import Mapping, Sequence
from typing import TypeAlias

import grpc
import numpy as np

from opkiln import _dtypes
from opkiln._blueprint import fit_name
from opkiln._errors import Error, blame
from opkiln._inputs import Input, TensorSequence
from opkiln.v1 import kiln_pb2

# By name, or in the model's order.
Feeds: TypeAlias = Mapping[str, Input] | Sequence[Input]


def in_order(info: kiln_pb2.GraphInfo, feeds: Feeds) -> list[Input]:
    """The inputs of a call."""
    names = [each.name for each in info.inputs]
    if isinstance(feeds, Mapping):
        given = {fit_name(str(name)): value for name, value in feeds.items()}
        known = set(names)
        absent = [each for each in info.inputs if each.name not in given and not each.optional]
        faults = [f'has no input "{name}"' for name in given if name not in known]
        faults += [f'needs the input "{each.name}"' for each in absent]
        values = [given.get(name) for name in names]
    elif isinstance(feeds, list | tuple):
        faults = [f"got {len(feeds)} inputs"] if len(feeds) != len(names) else []
        values = list(feeds)
    else:
        faults, values = [f"takes a dict or a list of inputs, not {type(feeds).__name__}"], []
    if faults:
        listed = ", ".join(f'"{name}"' for name in names) or "none"
        message = f"the model {' and '.join(faults)}; its inputs are {listed}"
        raise Error(grpc.StatusCode.INVALID_ARGUMENT, message)
    return [_fitted(value, declared) for value, declared in zip(values, info.inputs, strict=True)]


def _fitted(value: Input, declared: kiln_pb2.GraphInput) -> Input:
    if declared.sequence and isinstance(value, list | tuple):
        return TensorSequence([_typed(item, declared) for item in value])
    return _typed(value, declared)


def _typed(value: Input, declared: kiln_pb2.GraphInput) -> Input:
    """Python's numbers and lists take the declared dtype, where it is of their kind."""
    if type(value) not in (list, tuple, int, float):
        return value
    with blame("the model", f'input "{declared.name}"'):
        plain = np.asarray(value)
        if not declared.dtype:
            # The server chooses the dtype of a bare number or an empty list.
            return plain if plain.ndim and plain.size else value
        is_whole = plain.dtype.kind in "iu" and declared.dtype != "bool"
        is_real = plain.dtype.kind == "f" and _dtypes.is_float(declared.dtype)
        if not (is_whole or is_real or plain.size == 0):
            return plain
        typed = plain.astype(_dtypes.BY_NAME[declared.dtype])
        if not _dtypes.is_float(declared.dtype) and (typed != plain).any():
            raise OverflowError(f"{declared.dtype} cannot hold {plain[typed != plain].flat[0]}")
        return typed
