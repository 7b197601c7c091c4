"""XLA through JAX: compiled ahead, run on the calling thread, into a donated output."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np

from bench.call import Array, Call
from bench.peers.serve import serve


def layer_norm(x: jax.Array, scale: jax.Array, bias: jax.Array) -> jax.Array:
    normal = jax.nn.standardize(x.astype(jnp.float32), epsilon=1e-5)
    return (normal * scale + bias).astype(x.dtype)


def block_channels(x: jax.Array, **_: str) -> jax.Array:
    images, channels, *plane = x.shape
    return jnp.moveaxis(x.reshape(images, -1, min(channels, 16), *plane), 2, -1)


OPERATORS: dict[str, Callable[..., jax.Array]] = {
    "Add": jnp.add,
    "Mul": jnp.multiply,
    "Less": jnp.less,
    "Where": jnp.where,
    "Cast": lambda x, to: x.astype(to),
    "Exp": jnp.exp,
    "Gelu": lambda x: jax.nn.gelu(x, approximate=False),
    "Sigmoid": jax.nn.sigmoid,
    "Softmax": jax.nn.softmax,
    "LayerNormalization": layer_norm,
    "ReduceSum": lambda x, axes: jnp.sum(x, axes, keepdims=True),
    "ReduceMax": lambda x, axes: jnp.max(x, axes, keepdims=True),
    "Transpose": jnp.transpose,
    "TransData": block_channels,
    "SwiGLU": lambda gate, x: jax.nn.silu(gate) * x,
    "Mul+Add+Relu": lambda x, scale, bias: jax.nn.relu(x * scale + bias),
    "Add+LayerNormalization": lambda x, y, scale, bias: layer_norm(x + y, scale, bias),
}


class XlaKernel:
    def __init__(self, call: Call) -> None:
        def overwrite(_output: jax.Array, *inputs: jax.Array) -> jax.Array:
            return OPERATORS[call.op](*inputs, **call.attrs)

        shapes = [jax.ShapeDtypeStruct(t.shape, t.dtype) for t in [call.output, *call.inputs]]
        traced = jax.jit(overwrite, donate_argnums=0, keep_unused=True)
        self._compiled = traced.lower(*shapes).compile()

    def bind(self, inputs: list[Array], output: Array) -> None:
        self._inputs = [jax.device_put(array) for array in inputs]
        # XLA can only take over memory that is its own.
        self._output = jax.device_put(output).copy()

    def run(self) -> None:
        self._output = self._compiled(self._output, *self._inputs).block_until_ready()

    def result(self) -> Array:
        return np.asarray(self._output)


if __name__ == "__main__":
    jax.config.update("jax_platforms", "cpu")
    jax.config.update("jax_cpu_enable_async_dispatch", val=False)
    serve(XlaKernel)
