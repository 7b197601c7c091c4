"""Exports a published model to ONNX, with the tool that its users use.

    export_model.py NAME FOLDER [SOURCE]

It runs in an environment of its own, which bench/published.py installs. A quantiser
reads the float32 model at SOURCE.
"""

import subprocess
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import onnx
from onnxruntime import quantization
from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct"


def with_optimum(repository: str, task: str, folder: Path, **options: str) -> None:
    # The quantisers have no need of PyTorch, which takes seconds to import.
    from optimum.exporters.onnx import main_export  # noqa: PLC0415

    main_export(repository, folder, task=task, do_validation=False, **options)


def with_genai_builder(repository: str, folder: Path) -> None:
    builder = [sys.executable, "-m", "onnxruntime_genai.models.builder"]
    options = ["--precision=int4", "--execution_provider=cpu", "--extra_options", "hf_token=false"]
    with tempfile.TemporaryDirectory() as downloads:
        places = [f"--model_name={repository}", f"--output={folder}", f"--cache_dir={downloads}"]
        subprocess.run([*builder, *places, *options], check=True)


def quantise_weights(folder: Path, source: str) -> None:
    quantiser = MatMulNBitsQuantizer(onnx.load(source), block_size=32, is_symmetric=True)
    quantiser.process()
    onnx.save(quantiser.model.model, folder / "model.onnx")


class OneImage:
    """A calibration set, as ONNX Runtime's static quantiser reads one."""

    def __init__(self) -> None:
        self._images = [np.random.default_rng(0).standard_normal((1, 3, 224, 224), np.float32)]

    def get_next(self) -> dict[str, np.ndarray] | None:
        return {"pixel_values": self._images.pop()} if self._images else None


def quantise_statically(folder: Path, source: str) -> None:
    unsigned = quantization.QuantType.QUInt8
    quantization.quantize_static(
        source, folder / "model.onnx", OneImage(), activation_type=unsigned
    )


EXPORTERS: dict[str, Callable[..., None]] = {
    "minilm_O2": partial(
        with_optimum,
        "sentence-transformers/all-MiniLM-L6-v2",
        "feature-extraction",
        library_name="transformers",
        optimize="O2",
    ),
    "minilm_q4": quantise_weights,
    "resnet50": partial(with_optimum, "microsoft/resnet-50", "image-classification"),
    "resnet50_qdq": quantise_statically,
    "distilgpt2": partial(with_optimum, "distilbert/distilgpt2", "text-generation-with-past"),
    "whisper": partial(
        with_optimum, "openai/whisper-tiny", "automatic-speech-recognition-with-past"
    ),
    "smollm": partial(with_optimum, SMOLLM, "text-generation-with-past"),
    "smollm_int4": partial(with_genai_builder, SMOLLM),
}


if __name__ == "__main__":
    EXPORTERS[sys.argv[1]](Path(sys.argv[2]), *sys.argv[3:])
