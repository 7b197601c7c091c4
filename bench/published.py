"""Published models as ONNX files. Each is downloaded or exported once, into the user's cache."""

import os
import subprocess
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import onnx
import safetensors.numpy
from huggingface_hub import hf_hub_download

from bench.peers.environment import CACHE, ENGINES, FRAMEWORKS, Environment
from bench.process import ROOT

EXPORTER = ROOT / "tools" / "export_model.py"

# PyPI's PyTorch brings gigabytes of CUDA with it.
EXPORTERS = Environment(
    CACHE / "exporters",
    ["python=3.12", "pip", "pytorch-cpu=2.8.0"],
    [
        "onnx==1.24.0",
        "onnx-ir",
        "onnxruntime==1.32.0",
        "onnxruntime-genai==0.11.4",
        "optimum-onnx==0.1.0",
        "transformers==4.57.6",
    ],
)

# PyPI's packages would load the system's C++ library, which is too old for this PyTorch.
OWN_LIBRARIES = {"LD_LIBRARY_PATH": str(EXPORTERS.prefix / "lib")}

DOWNLOADS = {
    "minilm": ("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"),
    "minilm_int8": ("Xenova/all-MiniLM-L6-v2", "onnx/model_quantized.onnx"),
    "piper": ("rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"),
    "kokoro": ("onnx-community/Kokoro-82M-v1.0-ONNX", "onnx/model.onnx"),
}

# The exported models that are made from another ONNX file.
SOURCES = {"minilm_q4": "minilm", "resnet50_qdq": "resnet50"}


def model_file(name: str, file: str = "model.onnx") -> Path:
    return Path(hf_hub_download(*DOWNLOADS[name])) if name in DOWNLOADS else exported(name) / file


def exported(name: str) -> Path:
    """The folder of a model that has no download, with its tokeniser and its settings."""
    folder = CACHE / "models" / name
    if not folder.exists():
        export = _OWN_EXPORTERS.get(name, partial(_export_with_its_tool, name))
        folder.parent.mkdir(parents=True, exist_ok=True)
        # An export that is cut short leaves nothing under the model's name.
        with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
            unfinished = Path(scratch, name)
            unfinished.mkdir()
            export(unfinished)
            unfinished.replace(folder)
    return folder


def with_float32_activations(path: Path) -> onnx.ModelProto:
    """A file's `accuracy_level` lets ONNX Runtime round activations to int8."""
    model = onnx.load(path)
    for attribute in (attribute for node in model.graph.node for attribute in node.attribute):
        if attribute.name == "accuracy_level":
            attribute.i = 1
    return model


def _export_with_its_tool(name: str, folder: Path) -> None:
    source = [model_file(SOURCES[name])] if name in SOURCES else []
    command: list[str | Path] = [*EXPORTERS.python(), EXPORTER, name, folder, *source]
    subprocess.run(command, env=os.environ | OWN_LIBRARIES, check=True)


def _export_resnet18(folder: Path) -> None:
    weights = hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors")
    arrays = folder.parent / "weights.npz"
    np.savez(arrays, allow_pickle=False, **safetensors.numpy.load_file(weights))
    export = [*FRAMEWORKS.python(), "-m", "bench.peers.export_resnet18"]
    subprocess.run([*export, arrays, folder / "model.onnx"], cwd=ROOT, check=True)


def _export_gguf(folder: Path) -> None:
    files = ["config.json", "model.safetensors"]
    sources = [hf_hub_download("HuggingFaceTB/SmolLM2-135M-Instruct", file) for file in files]
    export = [*ENGINES.python(), "-m", "bench.peers.export_gguf"]
    subprocess.run([*export, *sources, folder / "model.gguf"], cwd=ROOT, check=True)


_OWN_EXPORTERS: dict[str, Callable[[Path], None]] = {
    "resnet18": _export_resnet18,
    "smollm_gguf": _export_gguf,
}
