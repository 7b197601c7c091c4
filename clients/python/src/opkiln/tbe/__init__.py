"""Runs operators that are written in TBE's own form.

`load` runs a published file as it is, with its imports of `te`, `topi` and `tbe`:

    kiln.run(opkiln.tbe.operator(opkiln.tbe.load("add.py").add), x, y)

A new one can import the same names from here:

    from opkiln import tbe
    from opkiln.tbe import dsl, para_check, shape_util, tvm

As in TBE, the primitives are here too, and `dsl` also schedules and builds.
"""

from opkiln import tbe  # This package, so that both ways to import it give one module.
from opkiln.tbe import dsl, para_check, shape_util, tvm
from opkiln.tbe._loader import load
from opkiln.tbe._operator import operator
from opkiln.tbe.dsl import *  # noqa: F403
from opkiln.tbe.platform import get_soc_spec

__all__ = ["dsl", "get_soc_spec", "load", "operator", "para_check", "shape_util", "tbe", "tvm"]
__all__ += dsl.__all__
