"""Chats with SmolLM2, whose KV cache stays on the server. An empty line ends the chat.

pip install ./clients/python 'optimum-onnx[onnxruntime]'
optimum-cli export onnx --model HuggingFaceTB/SmolLM2-135M-Instruct smollm
python examples/chat.py [--target HOST:PORT] smollm

The folder of ONNX Runtime GenAI's builder, with 4-bit weights, works too.
"""

import argparse
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import numpy as np
from tokenizers import Tokenizer

import opkiln

MOST_TOKENS = 300


class Conversation:
    def __init__(self, model: opkiln.Model, folder: Path) -> None:
        self.tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json")).compile()
        self.inputs = model.inputs
        pasts = [name for name in model.inputs if name.startswith("past_key_values")]
        self.state = model.stateful({x.replace("past_key_values", "present"): x for x in pasts})
        self.first_feeds = dict.fromkeys(pasts, np.zeros((1, 3, 0, 64), np.float32))
        self.length = 0

    def answer(self, question: str) -> Iterator[int]:
        ending = "<|im_end|>\n" if self.length else ""
        prompt = f"{ending}<|im_start|>user\n{question}<|im_end|>\n<|im_start|>assistant\n"
        token = self.next_token(self.tokenizer.encode(prompt).ids)
        for _ in range(MOST_TOKENS):
            if token == self.tokenizer.token_to_id("<|im_end|>"):
                return
            yield token
            token = self.next_token([token])

    def next_token(self, tokens: list[int]) -> int:
        positions = self.length + np.arange(len(tokens))
        feeds = {
            "input_ids": np.array([tokens]),
            "attention_mask": np.ones((1, self.length + len(tokens)), np.int64),
            **({"position_ids": positions[None]} if "position_ids" in self.inputs else {}),
            **({} if self.length else self.first_feeds),
        }
        (logits,) = self.state.run(feeds)
        self.length += len(tokens)
        return int(logits[0, -1].argmax())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path, help="it has model.onnx and tokenizer.json")
    parser.add_argument("--target", default="127.0.0.1:50051", help="the server")
    arguments = parser.parse_args()

    path = arguments.folder / "model.onnx"
    with opkiln.connect(arguments.target) as kiln, kiln.load_onnx(path) as model:
        chat = Conversation(model, arguments.folder)
        with chat.state, suppress(EOFError):
            while question := input("> "):
                tokens, shown = [], ""
                for token in chat.answer(question):
                    tokens.append(token)
                    # A character of several bytes may take several tokens.
                    text = chat.tokenizer.decode(tokens).rstrip("\N{REPLACEMENT CHARACTER}")
                    print(text[len(shown) :], end="", flush=True)
                    shown = text
                print()


if __name__ == "__main__":
    main()
