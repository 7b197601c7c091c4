"""Published models and their jobs, with the answers of ONNX Runtime without its optimisations."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import onnxruntime

from bench.call import Array
from bench.case import Case, distance
from bench.peers.jobs import JOBS
from bench.peers.onnx_runtime_engine import Model
from bench.published import model_file, with_float32_activations

VOCABULARY = 30_522
TOLERANCE = 1e-3
# Engines round quantised activations differently. Each must stay about as near to the float32
# model as ONNX Runtime does.
ROUNDING_LUCK = 1.25


def _answer(path: Path, job: str, inputs: list[Array], **attrs: Any) -> Case:
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    source = with_float32_activations(path).SerializeToString()
    model = Model(onnxruntime.InferenceSession(source, options))
    case = Case("", job, inputs, np.empty(0), "float32", attrs, model=str(path))
    with TemporaryDirectory() as folder:
        expected = JOBS[job](model, case.write(Path(folder))).result()
    return replace(case, expected=expected, tolerance=TOLERANCE)


@dataclass(frozen=True)
class Workload:
    name: str
    model: str
    feeds: Callable[[], dict[str, Array]]
    file: str = "model.onnx"
    # The model that this one quantises the activations of.
    float32: str = ""
    # Whether ONNX Runtime's own levels of optimisation disagree on a few elements.
    is_sensitive: bool = False

    @property
    def path(self) -> Path:
        return model_file(self.model, self.file)

    def case(self) -> Case:
        names, inputs = zip(*self.feeds().items(), strict=True)
        case = replace(_answer(self.path, "OneCall", list(inputs), names=names), name=self.name)
        if not self.float32:
            return replace(case, within=TOLERANCE if self.is_sensitive else None)
        exact = _answer(model_file(self.float32), "OneCall", list(inputs), names=names).expected
        return replace(case, expected=exact, within=ROUNDING_LUCK * distance(case.expected, exact))


def _tokens(*shape: int) -> Array:
    return np.random.default_rng(0).integers(0, VOCABULARY, shape)


def _normal(*shape: int) -> Array:
    return np.random.default_rng(0).standard_normal(shape, np.float32)


def _minilm(precision: str, model: str, length: int, float32: str = "") -> Workload:
    def feeds() -> dict[str, Array]:
        tokens = _tokens(1, length)
        return {"input_ids": tokens, "attention_mask": tokens * 0 + 1, "token_type_ids": tokens * 0}

    return Workload(f"MiniLM, {precision}, {length} tokens", model, feeds, float32=float32)


def _image() -> dict[str, Array]:
    return {"pixel_values": _normal(1, 3, 224, 224)}


def _phonemes() -> dict[str, Array]:
    """Fifty, with a gap before each. These scales leave the noise out."""
    tokens = np.random.default_rng(0).integers(14, 60, (1, 100))
    tokens[0, 1::2] = 0
    scales = np.array([0, 1, 0], np.float32)
    return {"input": tokens, "input_lengths": np.array([tokens.size]), "scales": scales}


def _spectrogram() -> dict[str, Array]:
    return {"input_features": _normal(1, 80, 3000)}


WORKLOADS = [
    *(_minilm("float32", "minilm", length) for length in (16, 128)),
    *(_minilm("int8", "minilm_int8", length, "minilm") for length in (16, 128)),
    *(_minilm("4-bit", "minilm_q4", length) for length in (16, 128)),
    Workload("ResNet-18", "resnet18", lambda: {"input": _normal(1, 3, 224, 224)}),
    Workload("ResNet-50, float32", "resnet50", _image),
    Workload("ResNet-50, QDQ", "resnet50_qdq", _image, float32="resnet50"),
    Workload("Whisper's encoder", "whisper", _spectrogram, "encoder_model.onnx"),
    Workload("Piper", "piper", _phonemes, is_sensitive=True),
]


@dataclass(frozen=True)
class Decoder:
    name: str
    model: str
    key_heads: int

    def case(self, pasts: list[int], clients: int = 1) -> Case:
        past = _normal(1, self.key_heads, 0, 64)
        case = _answer(model_file(self.model), "Decoding", [past], pasts=pasts, clients=clients)
        name = f"{self.name}, after {', '.join(map(str, pasts))}"
        return replace(case, name=name)


DECODERS = [
    Decoder("distilgpt2", "distilgpt2", 12),
    Decoder("SmolLM2, float32", "smollm", 3),
    Decoder("SmolLM2, 4-bit", "smollm_int4", 3),
]


def sentences(count: int, clients: int) -> Case:
    lengths = np.random.default_rng(0).integers(8, 40, count, endpoint=True).tolist()
    inputs = [_tokens(count, max(lengths))]
    case = _answer(model_file("minilm"), "Sentences", inputs, lengths=lengths, clients=clients)
    return replace(case, name="MiniLM, sentences of 8 to 40 tokens")
