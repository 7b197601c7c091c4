"""llama.cpp on the job of decoding one sequence."""

import os

import llama_cpp
import numpy as np

from bench.call import Array, Call
from bench.peers.jobs import STEPS, tokens_at
from bench.peers.serve import duration_ns, serve_jobs


class Decoding:
    compile_ns = 0

    def __init__(self, call: Call) -> None:
        (self._past,), threads = call.attrs["pasts"], int(os.environ["OMP_NUM_THREADS"])
        self._model = llama_cpp.Llama(
            call.model, n_ctx=1024, n_threads=threads, n_threads_batch=threads, verbose=False
        )
        self._tokens = tokens_at(np.arange(self._past + STEPS)).tolist()
        self._model.eval(self._tokens[: self._past])

    def time_ns(self, _seconds: float) -> float:
        self._model.n_tokens = self._past
        return duration_ns(self._decode) / STEPS

    def result(self) -> Array:
        logits = llama_cpp.llama_get_logits_ith(self._model.ctx, -1)
        return np.ctypeslib.as_array(logits, (self._model.n_vocab(),))

    def _decode(self) -> None:
        for token in self._tokens[self._past :]:
            self._model.eval([token])


if __name__ == "__main__":
    serve_jobs(Decoding)
