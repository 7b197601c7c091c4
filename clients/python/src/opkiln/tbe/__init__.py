"""Runs operators that are written in TBE's own form.

`load` runs a published file as it is, with its imports of `te`, `topi` and `tbe`:

    kiln.run(opkiln.tbe.operator(opkiln.tbe.load("add.py").add), x, y)

A new one can import the same names from here:

    from opkiln import tbe
    from opkiln.tbe import dsl, para_check, shape_util, tvm

As in TBE, the primitives are here too, and `dsl` also schedules and builds.

A loaded file may import these published modules. Each has the names of the module on its right:

    te.lang.cce, tbe.dsl, and topi.generic for auto_schedule     dsl
    te.tvm, tbe.tvm                                              tvm
    para_check of te.utils or of tbe.common.utils                para_check
    shape_util of the same, and te.lang.cce.util                 shape_util
    topi.cce.util, te.utils.op_utils                             para_check and shape_util
    te.platform, tbe.common.platform                             platform

It may also import te.platform.fusion_manager, tbe.common.register and MindSpore's
`op_info_register`, whose decorators leave the function as it is.

Unlike those of `opkiln.dsl`, these primitives convert an integer tensor beside a float one to that
float. `priority_flag` and `impl_mode` change nothing.
"""

from opkiln import tbe  # This package, so that both ways to import it give one module.
from opkiln.tbe import dsl, para_check, shape_util, tvm
from opkiln.tbe._loader import load
from opkiln.tbe._operator import operator
from opkiln.tbe.dsl import *  # noqa: F403
from opkiln.tbe.platform import get_soc_spec

__all__ = ["dsl", "get_soc_spec", "load", "operator", "para_check", "shape_util", "tbe", "tvm"]
__all__ += dsl.__all__
