"""The modules that an operator gets when it imports `te`, `topi` or `tbe`.

They are not in `sys.modules`, so only code that `load` has loaded sees them.
"""

import difflib
from collections.abc import Iterable, Sequence
from contextlib import nullcontext
from types import ModuleType
from typing import Any, NoReturn

import grpc

from opkiln._errors import Error
from opkiln._trace import find_caller
from opkiln.tbe import _dynamic, _registration, dsl, para_check, platform, shape_util, tvm

PACKAGES = ("te", "topi", "tbe")
# Many published operators describe themselves to it.
FRAMEWORK = "mindspore"


class _MissingImportError(Error, ModuleNotFoundError):
    """An operator may catch it, to try a newer module and then an older one."""


class _MissingAttributeError(Error, AttributeError):
    """It lets `hasattr` work."""


class _StandIn(ModuleType):
    def __getattr__(self, name: str) -> NoReturn:
        if name.startswith("__"):
            raise AttributeError(name)
        raise _MissingAttributeError(grpc.StatusCode.UNIMPLEMENTED, _lack(self, name))


def _lack(module: ModuleType, name: str, rest: Sequence[str] = ()) -> str:
    known = [each for each in vars(module) if not each.startswith("_")]
    near = difflib.get_close_matches(name, known, n=1, cutoff=0.8)
    hint = f"; did you mean {near[0]}?" if near else ""
    if module.__name__.startswith(FRAMEWORK):
        hint = ", and MindSpore is not installed"
    return f"{find_caller()[0]}: opkiln has no {'.'.join([module.__name__, name, *rest])}{hint}"


def _names(module: ModuleType, names: Iterable[str] = ()) -> dict[str, Any]:
    return {name: getattr(module, name) for name in names or module.__all__}


def _contents() -> dict[str, dict[str, Any]]:
    """The names in each module. Several generations of TBE keep the same ones in other places."""
    primitives = _names(dsl, dsl.NAMES)
    checks, shapes, soc = _names(para_check), _names(shape_util), _names(platform)
    register = _registration.register
    fusion = {"fusion_manager": _registration.FusionManager(), "register": register}
    registers = {"register_op_compute": register, "register_operator": register}
    dynamic = _names(_dynamic, ["OpPattern", "classify", "compute"])
    descriptions = {
        "DataType": _registration.DataTypes(),
        "TBERegOp": _registration.TBERegOp,
        "CustomRegOp": _registration.TBERegOp,
        "custom_info_register": register,
        "op_info_register": register,
    }
    places = {
        "te.lang.cce te.lang.dynamic tbe.dsl": primitives,
        "te.lang.cce.util te.utils.shape_util tbe.common.utils.shape_util": shapes,
        "te.utils.para_check tbe.common.utils.para_check": checks,
        "te.utils.op_utils tbe.common.utils": checks | shapes,
        "topi.cce.util tbe.tvm.topi.cce.util": checks | shapes | soc,
        "topi.generic tbe.tvm.topi.generic": _names(dsl, ["auto_schedule"]),
        "te.tvm tbe.tvm": _names(tvm),
        "te.platform te.platform.cce_conf tbe.common.platform": soc,
        "tbe.common.platform.platform_info": soc,
        "te.platform.fusion_manager": fusion,
        "te.platform.cce_build": {"build_config": nullcontext()},
        "tbe.common.buildcfg": {"build_config": lambda **_: nullcontext()},
        "te.platform.cce_params": dict.fromkeys(["BLOCK_IN", "BLOCK_OUT", "BLOCK_REDUCE"], 16),
        "te.lang.base": dynamic | {"register_operator": register},
        "te.lang.base.shape_classifier": dynamic | {"Mode": _dynamic.OpPattern},
        "tbe.common.register": registers,
        "mindspore.ops.op_info_register mindspore.ops": descriptions,
    }
    return {path: names for paths, names in places.items() for path in paths.split()}


def _make_modules() -> dict[str, ModuleType]:
    modules: dict[str, ModuleType] = {}
    for path, names in _contents().items():
        parts = path.split(".")
        for length in range(1, len(parts) + 1):
            name, parent = ".".join(parts[:length]), ".".join(parts[: length - 1])
            module = modules.setdefault(name, _StandIn(name))
            if parent:
                vars(modules[parent]).setdefault(parts[length - 1], module)
        vars(modules[path]).update(names)
    return modules


_MODULES = _make_modules()


def stands_in(name: str, wanted: Sequence[str]) -> bool:
    """Whether this import gets a stand-in, whatever is installed.

    MindSpore's registration does too, since its own decorator hides the function's parameters.
    """
    if name.partition(".")[0] in PACKAGES:
        return True
    return (
        name in _MODULES
        and bool(wanted)
        and all(x in vars(_MODULES["mindspore.ops"]) for x in wanted)
    )


def import_stand_in(name: str, wanted: Sequence[str]) -> ModuleType:
    """As `__import__`: the module if names are wanted from it, and otherwise its top package."""
    parts = name.split(".")
    module = _MODULES[parts[0]]
    for index, part in enumerate(parts[1:], 1):
        if (inner := _MODULES.get(f"{module.__name__}.{part}")) is None:
            message = _lack(module, part, parts[index + 1 :])
            raise _MissingImportError(grpc.StatusCode.UNIMPLEMENTED, message)
        module = inner
    for each in wanted:
        if each != "*" and each not in vars(module):
            raise _MissingImportError(grpc.StatusCode.UNIMPLEMENTED, _lack(module, each))
    return module if wanted else _MODULES[parts[0]]
