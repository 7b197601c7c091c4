"""Random ONNX models with control flow, sequences and sizes that depend on data.

All arithmetic is on small integers, so that every engine takes the same branches.
"""

import itertools
from dataclasses import dataclass, replace

import numpy as np
from onnx import TensorProto, helper, numpy_helper

SHAPE = [2, 3]


def _tensor(name, shape=SHAPE, dtype=TensorProto.INT32):
    return helper.make_tensor_value_info(name, dtype, shape)


def _sequence(name):
    return helper.make_tensor_sequence_value_info(name, TensorProto.INT32, SHAPE)


@dataclass
class _Scope:
    """One graph. Its tensors all have SHAPE, and its sequences are never empty."""

    rng: np.random.Generator
    names: itertools.count
    depth: int
    nodes: list
    tensors: list
    sequences: list

    def name(self):
        return f"v{next(self.names)}"

    def add(self, op, *inputs, outputs=1, **attributes):
        names = [self.name() for _ in range(outputs)]
        self.nodes.append(helper.make_node(op, inputs, names, **attributes))
        return names if outputs > 1 else names[0]

    def constant(self, value, dtype=np.int64):
        return self.add("Constant", value=numpy_helper.from_array(np.array(value, dtype)))

    def pick(self, names):
        """The latest ones are the likeliest, so that most nodes matter."""
        return names[-min(int(self.rng.geometric(0.4)), len(names))]

    def tensor(self):
        return self.pick(self.tensors)

    def keep(self, tensor):
        self.tensors.append(self.add("Mod", tensor, self.constant(17, np.int32)))

    def number(self, below):
        """An int64 scalar that depends on data."""
        total = self.add("ReduceSum", self.tensor(), keepdims=0)
        return self.add("Mod", self.add("Cast", total, to=TensorProto.INT64), self.constant(below))

    def condition(self):
        return self.add("Greater", self.number(3), self.constant(0))

    def fold(self, stack):
        """Keeps the sum along the first axis, in which the order counts."""
        sums = self.add("CumSum", stack, self.constant(0))
        self.keep(self.add("ReduceSum", sums, self.constant([0]), keepdims=0))

    def inner(self, tensors=(), sequences=()):
        scope = replace(
            self,
            depth=self.depth + 1,
            nodes=[],
            tensors=[*self.tensors, *tensors],
            sequences=[*self.sequences, *sequences],
        )
        scope.grow(3)
        return scope

    def graph(self, inputs, *outputs):
        """Each output is a name, and the function that declares it."""
        declared = [declare(self.add("Identity", name)) for name, declare in outputs]
        return helper.make_graph(self.nodes, self.name(), inputs, declared)

    def state(self):
        return (self.tensor(), _tensor), (self.pick(self.sequences), _sequence)

    def grow(self, steps):
        choices = _PLAIN + (_NESTED if self.depth < 3 else [])
        for index in self.rng.integers(len(choices), size=steps):
            choices[index](self)


def _arithmetic(scope):
    op = str(scope.rng.choice(["Add", "Sub", "Mul", "Max"]))
    scope.keep(scope.add(op, scope.tensor(), scope.tensor()))


def _product(scope):
    scope.keep(scope.add("MatMul", scope.tensor(), "w"))


def _nonzero(scope):
    x = scope.tensor()
    places = scope.add("NonZero", scope.add("Greater", x, scope.constant(8, np.int32)))
    chosen = scope.add("GatherND", scope.tensor(), scope.add("Transpose", places))
    scope.keep(scope.add("Add", x, scope.add("ReduceSum", chosen)))


def _expand(scope):
    _product(scope)
    count = scope.add("Unsqueeze", scope.number(4), scope.constant([0]))
    shape = scope.add("Concat", count, scope.add("Shape", scope.tensor()), axis=0)
    scope.fold(scope.add("Expand", scope.tensor(), shape))


def _insert(scope):
    position = [scope.constant(scope.rng.integers(-1, 2))] if scope.rng.integers(2) else []
    sequence = scope.pick(scope.sequences)
    scope.sequences.append(scope.add("SequenceInsert", sequence, scope.tensor(), *position))


def _replace_first(scope):
    _insert(scope)
    scope.sequences.append(scope.add("SequenceErase", scope.sequences[-1], scope.constant(0)))


def _read(scope):
    sequence = scope.pick(scope.sequences)
    position = scope.add("Mod", scope.number(17), scope.add("SequenceLength", sequence))
    scope.keep(scope.add("SequenceAt", sequence, position))
    scope.fold(scope.add("ConcatFromSequence", sequence, axis=0, new_axis=1))


def _if(scope):
    branches = {}
    for name in ["then_branch", "else_branch"]:
        inner = scope.inner()
        branches[name] = inner.graph([], *inner.state())
    tensor, sequence = scope.add("If", scope.condition(), outputs=2, **branches)
    scope.tensors.append(tensor)
    scope.sequences.append(sequence)


def _loop(scope):
    number, goes_on, tensor, sequence = (scope.name() for _ in range(4))
    inner = scope.inner([tensor], [sequence])
    inner.keep(inner.add("Add", inner.tensor(), inner.add("Cast", number, to=TensorProto.INT32)))

    def flag(name):
        return _tensor(name, [], TensorProto.BOOL)

    inputs = [_tensor(number, [], TensorProto.INT64), flag(goes_on)]
    body = inner.graph(
        [*inputs, _tensor(tensor), _sequence(sequence)],
        (inner.condition() if scope.rng.integers(2) else goes_on, flag),
        *inner.state(),
        (inner.tensor(), _tensor),
    )
    initial = [name for name, _ in scope.state()]
    results = scope.add("Loop", scope.number(4), scope.condition(), *initial, outputs=3, body=body)
    scope.tensors.append(results[0])
    scope.sequences.append(results[1])
    scope.fold(results[2])


def _scan(scope):
    state, element = scope.name(), scope.name()
    inner = scope.inner([state, element])
    body = inner.graph(
        [_tensor(state), _tensor(element)], (inner.tensor(), _tensor), (inner.tensor(), _tensor)
    )
    axis, backward, prepends = (int(scope.rng.integers(limit)) for limit in (3, 2, 2))
    parts = scope.add("SequenceConstruct", *(scope.tensor() for _ in range(3)))
    last, stack = scope.add(
        "Scan",
        scope.tensor(),
        scope.add("ConcatFromSequence", parts, axis=axis, new_axis=1),
        outputs=2,
        body=body,
        num_scan_inputs=1,
        scan_input_axes=[axis],
        scan_input_directions=[backward],
        scan_output_directions=[prepends],
    )
    scope.tensors.append(last)
    scope.fold(stack)


_PLAIN = [_arithmetic, _product, _nonzero, _expand, _insert, _replace_first, _read]
_NESTED = [_if, _loop, _scan]


def random_flow(rng):
    """A model that takes the tensor x and the sequence s, and gives two tensors and a sequence."""
    scope = _Scope(rng, itertools.count(), 0, [], ["x"], ["s"])
    scope.grow(5)
    rng.choice(_NESTED)(scope)
    scope.grow(2)
    graph = scope.graph(
        [_tensor("x"), _sequence("s")], (scope.tensors[-1], _tensor), *scope.state()
    )
    graph.initializer.append(numpy_helper.from_array(rng.integers(5, size=(3, 3), dtype="i4"), "w"))
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)], ir_version=10)


def random_feeds(rng):
    x, *tensors = rng.integers(17, size=(rng.integers(2, 5), *SHAPE), dtype=np.int32)
    return {"x": x, "s": tensors}
