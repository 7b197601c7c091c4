"""Gives a case file's attributes to the parameters of a function."""

import inspect
from collections.abc import Mapping, Sequence


def bare(name: str) -> str:
    """A case file's names may have any letter case, with underscores or without."""
    return name.replace("_", "").lower()


def name_attributes(
    attributes: Mapping[str, object],
    parameters: Sequence[inspect.Parameter],
    in_order: Sequence[str] = (),
) -> dict[str, object]:
    """The attributes, under the names of the parameters that take them.

    Ascend passes attributes by position, so a function may call them what it likes. Those that
    match no name therefore go to the parameters `in_order` that are left.
    """
    names = [
        each.name for each in parameters if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)
    ]
    spellings = {bare(name): name for name in names}
    matched = {key: key if key in names else spellings.get(bare(key)) for key in attributes}
    left = (name for name in in_order if name not in matched.values() and name != "kernel_name")
    return {matched[key] or next(left, key): value for key, value in attributes.items()}
