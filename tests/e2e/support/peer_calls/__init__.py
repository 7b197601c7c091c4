"""Random calls of the operators that are held to a peer, where the others have an interval oracle.

Each module here has GENERATORS: for each of its operators, a function from a NumPy generator to a
Call.
"""

import importlib
import pkgutil

GENERATORS = {
    op: generator
    for module in pkgutil.iter_modules(__path__)
    for op, generator in importlib.import_module(f"{__name__}.{module.name}").GENERATORS.items()
}
