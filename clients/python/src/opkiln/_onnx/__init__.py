"""From an ONNX model to a graph of built-in operators. Only this and `backend` import onnx."""

from opkiln._onnx.converter import convert

__all__ = ["convert"]
