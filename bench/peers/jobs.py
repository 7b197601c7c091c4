"""What an engine does with a whole model, in a worker. Every engine runs the same code here."""

from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Protocol

import numpy as np

from bench.call import Array, Call
from bench.peers.serve import Job, duration_ns, median_ns, serve_jobs

Feeds = Mapping[str, Array]

STEPS = 24


class Runner(Protocol):
    def run(self, feeds: Feeds, /) -> Sequence[Array]: ...


class State(Runner, Protocol):
    def close(self) -> None: ...


class Model(Runner, Protocol):
    """The part of opkiln's model that the jobs use."""

    @property
    def inputs(self) -> Sequence[str]: ...
    def stateful(self, carry: Mapping[str, str], /) -> State: ...


class OneCall:
    """The same call again and again. `names` are those of its inputs."""

    compile_ns = 0

    def __init__(self, model: Runner, call: Call) -> None:
        inputs = (tensor.read() for tensor in call.inputs)
        self._model, self._feeds = model, dict(zip(call.attrs["names"], inputs, strict=True))

    def time_ns(self, seconds: float) -> float:
        return median_ns(lambda: duration_ns(self.result), seconds)

    def result(self) -> Array:
        return self._model.run(self._feeds)[0]


class Sentences:
    """So many `clients` embed the rows of the input, each cut to its one of `lengths`."""

    compile_ns = 0

    def __init__(self, model: Runner, call: Call) -> None:
        rows = zip(call.inputs[0].read(), call.attrs["lengths"], strict=True)
        self._model, self._sentences = model, [row[None, :length] for row, length in rows]
        self._clients = ThreadPoolExecutor(call.attrs["clients"])
        self._embed_all()

    def time_ns(self, _seconds: float) -> float:
        return duration_ns(self._embed_all) / len(self._sentences)

    def result(self) -> Array:
        return np.concatenate(self._states, axis=1)

    def _embed_all(self) -> None:
        self._states = list(self._clients.map(self._embed, self._sentences))

    def _embed(self, tokens: Array) -> Array:
        feeds = {"attention_mask": np.ones_like(tokens), "token_type_ids": np.zeros_like(tokens)}
        return self._model.run(feeds | {"input_ids": tokens})[0]


def tokens_at(positions: Array) -> Array:
    return np.asarray(300 + positions * 37)


class Decoding:
    """Sequences with these `pasts` take STEPS tokens each, so many `clients` at a time.

    The time is that of a mean token, with all that new lengths cost. The input is one layer's
    empty cache.
    """

    compile_ns = 0

    def __init__(self, model: Model, call: Call) -> None:
        self._model, self._lengths = model, call.attrs["pasts"]
        self._cache = [name for name in model.inputs if name.startswith("past_key_values")]
        self._clients = ThreadPoolExecutor(call.attrs["clients"])
        empty = dict.fromkeys(self._cache, call.inputs[0].read())
        _, *self._pasts = model.run(self._tokens(0, max(self._lengths)) | empty)
        self.time_ns(0)

    def time_ns(self, _seconds: float) -> float:
        states = [self._start(length) for length in self._lengths]

        def decode_all() -> None:
            self._logits = list(self._clients.map(self._decode, states, self._lengths))

        time = duration_ns(decode_all)
        for state in states:
            state.close()
        return time / STEPS / len(states)

    def result(self) -> Array:
        return np.concatenate(self._logits)

    def _start(self, length: int) -> State:
        carry = {name.replace("past_key_values", "present"): name for name in self._cache}
        state = self._model.stateful(carry)
        pasts = (past[:, :, : length - 1].copy() for past in self._pasts)
        state.run(self._tokens(length - 1, length) | dict(zip(self._cache, pasts, strict=True)))
        return state

    def _decode(self, state: State, length: int) -> Array:
        for position in range(length, length + STEPS):
            (logits,) = state.run(self._tokens(position, position + 1))
        return logits

    def _tokens(self, begin: int, end: int) -> dict[str, Array]:
        positions = np.arange(begin, end)[None]
        feeds = {"input_ids": tokens_at(positions), "attention_mask": np.ones((1, end), np.int64)}
        return feeds | ({"position_ids": positions} if "position_ids" in self._model.inputs else {})


JOBS: dict[str, Callable[[Model, Call], Job]] = {
    job.__name__: job for job in (OneCall, Sentences, Decoding)
}


def serve_models(open_model: Callable[[str], Model]) -> None:
    serve_jobs(lambda call: JOBS[call.op](open_model(call.model), call))
