"""Two published models as ONNX files, fetched once into the user's cache folder."""

import subprocess
import tempfile
from pathlib import Path

import numpy as np
import safetensors.numpy
from huggingface_hub import hf_hub_download

from bench.peers import environment

_ROOT = Path(__file__).parents[1]


def minilm() -> Path:
    """Takes input_ids, attention_mask and token_type_ids, each int64[batch, length]."""
    return Path(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"))


def resnet18() -> Path:
    """Takes input, float32[batch, 3, height, width]. The peers' PyTorch exports it."""
    path = environment.CACHE / "models" / "resnet18.a1_in1k.onnx"
    if path.exists():
        return path
    weights = hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors")
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path.parent) as folder:
        arrays, exported = Path(folder, "weights.npz"), Path(folder, path.name)
        np.savez(arrays, allow_pickle=False, **safetensors.numpy.load_file(weights))
        export = [*environment.FRAMEWORKS.python(), "-m", "bench.peers.export_resnet18"]
        subprocess.run([*export, arrays, exported], cwd=_ROOT, check=True)
        exported.replace(path)
    return path
