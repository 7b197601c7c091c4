"""Runs tensor operators on an opkiln server: NumPy in, NumPy out.

with opkiln.serve() as kiln:  # Or opkiln.connect("HOST:PORT").
    z = kiln.run("Add", x, y)
"""

from importlib import metadata

from opkiln import aio, dsl, tbe
from opkiln._blocking import Client, Handle, Model, Stateful, connect
from opkiln._builder import GraphBuilder
from opkiln._errors import Error, KernelWarning
from opkiln._operator import Operator, operator
from opkiln._results import Result
from opkiln._serve import serve
from opkiln._tensor import Tensor

__all__ = [
    "Client",
    "Error",
    "GraphBuilder",
    "Handle",
    "KernelWarning",
    "Model",
    "Operator",
    "Result",
    "Stateful",
    "Tensor",
    "aio",
    "connect",
    "dsl",
    "operator",
    "serve",
    "tbe",
]
__version__ = metadata.version("opkiln")
