"""What an operator may ask about the SoC that it is built for."""

import re

from opkiln import _dtypes, dsl
from opkiln._trace import fail
from opkiln.tbe import dsl as tbe_dsl

__all__ = [
    "SHORT_SOC_VERSION", "SOC_VERSION", "VERSION_CLOUD", "VERSION_MINI", "api_check_support",
    "get_product_version", "get_soc_spec",
]  # fmt: skip

SOC_VERSION = "SOC_VERSION"
SHORT_SOC_VERSION = "SHORT_SOC_VERSION"
VERSION_MINI = "mini"
VERSION_CLOUD = "cloud"

_FOR_FLOATS = {"vexp", "vlog", "vrec", "vrsqrt", "vsigmoid", "vsqrt", "vtanh"}
_FOR_INTEGERS = {"vand", "vnot", "vor"}


def get_soc_spec(key: str) -> str:
    """The name of the call's SoC: in full, such as "Ascend910B3", or short, as "Ascend910B"."""
    if key not in (SOC_VERSION, SHORT_SOC_VERSION):
        fail(f'the key is {key!r}, but opkiln has only "SOC_VERSION" and "SHORT_SOC_VERSION"')
    return dsl.soc() if key == SOC_VERSION else re.sub(r"(?<=\d[A-Z])\d$", "", dsl.soc())


def get_product_version() -> str:
    """The older way to tell the SoCs for training from those for inference."""
    return VERSION_CLOUD if dsl.soc().startswith("Ascend910") else VERSION_MINI


def api_check_support(api: str, dtype: str = "float16") -> bool:
    """Whether a primitive, such as "te.lang.cce.vexp", takes the dtype here, on any SoC.

    For `cast_to`, the dtype names a conversion, such as "f322s32".
    """
    name = api.rpartition(".")[2]
    if name not in tbe_dsl.NAMES or ".tik." in f".{api}":
        return False
    conversion = re.fullmatch(r"([a-z]+(?:8|16|32|64))2([a-z]+\d+)[a-z]?", dtype)
    try:
        names = [_dtypes.parse(each) for each in (conversion.groups() if conversion else [dtype])]
    except TypeError:
        return False
    return name not in (_FOR_INTEGERS if _dtypes.is_float(names[0]) else _FOR_FLOATS)
