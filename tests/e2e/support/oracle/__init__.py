"""What each operator must return, from NumPy in a wider type than the server computes in.

An answer is the interval that the numerical contract allows. For most operators it is one value.
Each family's module has a table of `Rule`s over plain arrays, and `placement` adds the formats.
"""

import numpy as np

from tests.e2e.support.dtypes import cast
from tests.e2e.support.formats import stored
from tests.e2e.support.oracle import (
    activations,
    arithmetic,
    attention,
    convolutions,
    functions,
    indexing,
    matrices,
    movement,
    normalization,
    pooling,
    quantization,
    reductions,
    resize,
)
from tests.e2e.support.oracle.answer import Answer, converted
from tests.e2e.support.oracle.placement import Placement

_FAMILIES = [
    arithmetic,
    functions,
    activations,
    reductions,
    normalization,
    movement,
    indexing,
    quantization,
    matrices,
    convolutions,
    pooling,
    resize,
    attention,
]
_RULES = {op: rule for family in _FAMILIES for op, rule in family.RULES.items()}

# The dtypes that each operator's main input takes.
DTYPES = {op: rule.dtypes for op, rule in _RULES.items()}

# The elementwise operators that need no attribute, and the reductions that take `axes`.
UNARY = [*arithmetic.UNARY, *functions.UNARY, *activations.UNARY]
BINARY = [*arithmetic.BINARY, "Pow"]
REDUCTIONS = list(reductions.OVER_AXES)
# The operators that sum products.
PRODUCTS = {*matrices.RULES, *convolutions.RULES, "Attention"}


def with_dtypes(ops, among=None):
    return [(op, dtype) for op in ops for dtype in DTYPES[op] if not among or dtype in among]


@np.errstate(all="ignore")
def expect(op, *inputs, out_dtype=None, outputs=None, **attributes):
    """The (lowest, highest) allowed tensor for each output."""
    placement = Placement(op, inputs, attributes)
    if op == "Split" and outputs:
        attributes.setdefault("num_outputs", outputs)
    if op == "MaxPool":
        attributes["held_as"] = placement.plain
    answers = _RULES[op].answer(*placement.arrays, **attributes)
    answers = [answers] if isinstance(answers, Answer) else answers
    answers = answers[: outputs or _RULES[op].outputs]
    if out_dtype:
        answers[0] = converted(answers[0], np.dtype(out_dtype))
    return [_placed(answer, placement) for answer in answers]


def _placed(answer, placement):
    def place(bound):
        return stored(*placement.of_result(cast(bound, answer.dtype)))

    low = place(answer.low)
    return low, low if answer.high is answer.low else place(answer.high)
