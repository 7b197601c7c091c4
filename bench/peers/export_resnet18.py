"""Exports ResNet-18 to ONNX: export_resnet18 WEIGHTS.npz MODEL.onnx, with timm's weight names."""

import sys
from typing import Any

import numpy as np
import torch
from torch import nn


class Block(nn.Module):  # type: ignore[misc]
    def __init__(self, before: int, after: int) -> None:
        super().__init__()
        stride = after // before
        self.conv1 = nn.Conv2d(before, after, 3, stride, padding=1, bias=False)
        self.bn1 = nn.BatchNorm2d(after)
        self.conv2 = nn.Conv2d(after, after, 3, padding=1, bias=False)
        self.bn2 = nn.BatchNorm2d(after)
        shortcut = [nn.Conv2d(before, after, 1, stride, bias=False), nn.BatchNorm2d(after)]
        self.downsample = nn.Sequential(*shortcut if stride > 1 else [])

    def forward(self, x: Any) -> Any:
        inner = self.bn1(self.conv1(x)).relu()
        return (self.bn2(self.conv2(inner)) + self.downsample(x)).relu()


def resnet18() -> Any:
    model = nn.Sequential()
    model.add_module("conv1", nn.Conv2d(3, 64, 7, 2, padding=3, bias=False))
    model.add_module("bn1", nn.BatchNorm2d(64))
    model.add_module("act1", nn.ReLU())
    model.add_module("maxpool", nn.MaxPool2d(3, 2, padding=1))
    for number, (before, after) in enumerate([(64, 64), (64, 128), (128, 256), (256, 512)], 1):
        model.add_module(f"layer{number}", nn.Sequential(Block(before, after), Block(after, after)))
    model.add_module("global_pool", nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten()))
    model.add_module("fc", nn.Linear(512, 1000))
    return model.eval()


def main(weights: str, target: str) -> None:
    model = resnet18()
    model.load_state_dict({name: torch.from_numpy(w) for name, w in np.load(weights).items()})
    torch.onnx.export(
        model,
        (torch.zeros(1, 3, 224, 224),),
        target,
        input_names=["input"],
        output_names=["logits"],
        dynamic_axes={"input": {0: "batch", 2: "height", 3: "width"}, "logits": {0: "batch"}},
        opset_version=17,
        dynamo=False,
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
