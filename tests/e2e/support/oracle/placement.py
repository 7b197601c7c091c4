"""How formats meet operators: which axes an operator sees, and the format of its results."""

from itertools import compress

from tests.e2e.support.formats import format_of, original, permute
from tests.e2e.support.oracle import (
    activations,
    arithmetic,
    convolutions,
    functions,
    matrices,
    pooling,
)

CHANNEL_WISE = {
    *["BatchNormalization", "InstanceNormalization", "GroupNormalization"],
    *convolutions.RULES,
    *pooling.RULES,
}
FINDS_CHANNELS = CHANNEL_WISE | {"DepthToSpace", "SpaceToDepth"}
ELEMENTWISE = {
    *arithmetic.RULES,
    *functions.RULES,
    *activations.RULES,
    *["Dropout", "QuantizeLinear", "DequantizeLinear", "DynamicQuantizeLinear"],
}
_CHANGES_AXES = {
    *["Transpose", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Shape", "Size", "GatherND"],
    *["OneHot", "Range", "Constant", "ConstantOfShape", "Attention", *matrices.RULES],
}


class Placement:
    """The formats of one call. `arrays` are its inputs as the operator's rule takes them."""

    def __init__(self, op, inputs, attributes):
        originals = [original(tensor) for tensor in inputs]
        # Blocking by channels names the axes of an ND tensor too.
        has_names = [
            name != "ND" or format_of(tensor) not in ("ND", "FRACTAL_NZ")
            for tensor, (_, name) in zip(inputs, originals, strict=True)
        ]
        leader, named = next(compress(originals, has_names), (None, "ND"))
        self.arrays = [
            permute(x, name, named) if follows and op != "CastLike" and x.ndim == leader.ndim else x
            for (x, name), follows in zip(originals, has_names, strict=True)
        ]
        first, self.plain = originals[0] if originals else (None, "ND")
        self._rank = None if first is None or op in _CHANGES_AXES else first.ndim
        self._target = self._seen = self.plain
        if op in ELEMENTWISE | CHANNEL_WISE:
            self._target = format_of(inputs[0])
        if op in FINDS_CHANNELS:
            self._seen = "ND"
            for index in range(2 if op in convolutions.RULES else 1):
                self.arrays[index] = permute(*originals[index], "ND")
        elif op == "TransData":
            if self._target == "ND":
                self.plain = self._seen = attributes.get("src_format", "ND")
            self._target = attributes["dst_format"]
        elif op == "Aipp":
            self.arrays[0] = first if self.plain == "ND" else permute(first, self.plain, "NHWC")
            self.plain, self._seen, self._target = "NHWC", "NHWC", "NC1HWC0"

    def of_result(self, y):
        """The result on its original axes, their format, and the format that it is stored in."""
        if y.ndim != self._rank:
            return y, "ND", "ND"
        return permute(y, self._seen, self.plain), self.plain, self._target
