"""Finds the sentence that best answers a question, by MiniLM's embeddings.

pip install ./clients/python huggingface_hub 'tokenizers>=1'
python examples/embed.py [--target HOST:PORT] [QUESTION...]

The first run downloads the model, of 90 MB, into Hugging Face's cache.
"""

import argparse
from collections.abc import Sequence
from typing import Any

import numpy as np
from huggingface_hub import hf_hub_download
from numpy.typing import NDArray
from tokenizers import CompiledTokenizer, Padding, Tokenizer

import opkiln

REPOSITORY = "Xenova/all-MiniLM-L6-v2"

SENTENCES = [
    "Clay is fired in a kiln at about a thousand degrees.",
    "The night train leaves for Vienna at half past nine.",
    "Bread rises because yeast turns sugar into gas.",
    "A compiler translates a program into machine code.",
]
QUESTIONS = ["How hot does pottery get?", "Why does dough grow?"]


def embed(model: opkiln.Model, tokenizer: CompiledTokenizer, texts: Sequence[str]) -> NDArray[Any]:
    """A vector of length 1 for each text: the direction of its tokens' mean."""
    encodings = tokenizer.encode_batch(texts, padding=Padding())
    tokens = np.array([each.ids for each in encodings], np.int64)
    mask = np.array([each.attention_mask for each in encodings], np.int64)
    (states,) = model.run(
        {"input_ids": tokens, "attention_mask": mask, "token_type_ids": np.zeros_like(tokens)}
    )
    sums = states.sum(axis=1, where=mask[:, :, None] == 1)
    return np.asarray(sums / np.linalg.norm(sums, axis=1, keepdims=True))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("questions", nargs="*", default=QUESTIONS)
    parser.add_argument("--target", default="127.0.0.1:50051", help="the server")
    arguments = parser.parse_args()

    tokenizer = Tokenizer.from_file(hf_hub_download(REPOSITORY, "tokenizer.json")).compile()
    path = hf_hub_download(REPOSITORY, "onnx/model.onnx")
    with opkiln.connect(arguments.target) as kiln, kiln.load_onnx(path) as model:
        sentences = embed(model, tokenizer, SENTENCES)
        questions = embed(model, tokenizer, arguments.questions)
    for question, scores in zip(arguments.questions, questions @ sentences.T, strict=True):
        print(f"{question}\n  {scores.max():.2f}  {SENTENCES[scores.argmax()]}")


if __name__ == "__main__":
    main()
