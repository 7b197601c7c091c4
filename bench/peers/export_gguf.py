"""Writes a Llama model for llama.cpp, with 4-bit blocks of 32 weights and no vocabulary.

export_gguf.py CONFIG.json WEIGHTS.safetensors MODEL.gguf
"""

import json
import sys
from pathlib import Path

import gguf
import numpy as np
import safetensors.numpy

from bench.call import Array


def interleave_halves(weights: Array, heads: int) -> Array:
    """llama.cpp rotates neighbouring elements of a head, and Hugging Face its two halves."""
    return weights.reshape(heads, 2, -1, weights.shape[1]).swapaxes(1, 2).reshape(weights.shape)


def main(config_path: str, weights_path: str, path: str) -> None:
    config = json.loads(Path(config_path).read_bytes())
    heads = {"q_proj": config["num_attention_heads"], "k_proj": config["num_key_value_heads"]}
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(heads["q_proj"])
    writer.add_head_count_kv(heads["k_proj"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_vocab_size(config["vocab_size"])
    writer.add_tokenizer_model("none")
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    for name, tensor in safetensors.numpy.load_file(weights_path).items():
        weights, layer = tensor.astype(np.float32), name.split(".")[-2]
        if layer in heads:
            weights = interleave_halves(weights, heads[layer])
        kind = gguf.GGMLQuantizationType["Q4_0" if weights.ndim == 2 else "F32"]
        new_name = names.get_name(name, try_suffixes=[".weight"])
        writer.add_tensor(new_name, gguf.quantize(weights, kind), raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


if __name__ == "__main__":
    main(*sys.argv[1:])
