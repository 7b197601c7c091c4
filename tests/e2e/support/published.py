"""Published models as ONNX files. Each is downloaded or exported once, into the user's cache."""

import os
import subprocess
import tempfile
from pathlib import Path

from huggingface_hub import hf_hub_download

from bench.peers.environment import CACHE, Environment

EXPORTER = Path(__file__).parents[3] / "tools" / "export_model.py"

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


def exported(name):
    """The folder of a model of tools/export_model.py, with its tokeniser and its settings."""
    folder = CACHE / "models" / name
    if not folder.exists():
        source = [model_file(SOURCES[name])] if name in SOURCES else []
        folder.parent.mkdir(parents=True, exist_ok=True)
        # An export that is cut short leaves nothing under the model's name.
        with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
            unfinished = Path(scratch, name)
            unfinished.mkdir()
            command = [*EXPORTERS.python(), EXPORTER, name, unfinished, *source]
            subprocess.run(command, env=os.environ | OWN_LIBRARIES, check=True)
            unfinished.replace(folder)
    return folder


def model_file(name, file="model.onnx"):
    return Path(hf_hub_download(*DOWNLOADS[name])) if name in DOWNLOADS else exported(name) / file
