"""Loads an operator's file as it was published, with its imports of `te`, `topi` and `tbe`.

The file gets an `__import__` of its own, which also serves the imports inside its functions. That
answers those three names with stand-ins, and loads private copies of the file's helpers, so that
they get the stand-ins too. Python's own import system stays as it is: a real `te` is neither
replaced nor imported, and two operators' folders may each have a `helpers.py`.
"""

import builtins
import importlib
import os
import re
import sys
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from types import ModuleType
from typing import Any

from opkiln.tbe._stand_ins import FRAMEWORK, PACKAGES, import_stand_in, stands_in

_IMPORTS_TBE = re.compile(rf"(?m)^\W*(?:from|import)\s+(?:{'|'.join(PACKAGES)})[\s.,]".encode())


def _find(parts: Sequence[str], folders: Iterable[str | Path]) -> Path | None:
    """A module's source, or the folder of a package that has none. No code runs."""
    stems = [Path(folder, *parts).absolute() for folder in folders]
    sources = (file for stem in stems for file in (stem / "__init__.py", Path(f"{stem}.py")))
    # Unlike Path's methods, these take a folder that may not be read for an empty one.
    return next(filter(os.path.isfile, sources), None) or next(filter(os.path.isdir, stems), None)


def _find_installed(parts: Sequence[str]) -> Path | None:
    """Like `_find`, wherever Python would look. An editable install may not be on sys.path."""
    if found := _find(parts, sys.path):
        return found
    specs = (
        finder.find_spec(parts[0], None) for finder in sys.meta_path if hasattr(finder, "find_spec")
    )
    spec = next(filter(None, specs), None)
    if spec and len(parts) > 1:
        return _find(parts[1:], spec.submodule_search_locations or [])
    return Path(spec.origin) if spec and spec.origin and spec.origin.endswith(".py") else None


def _imports_tbe(path: Path) -> bool:
    return path.is_file() and bool(_IMPORTS_TBE.search(path.read_bytes()))


def _view_of(package: str, name: str, inner: ModuleType) -> ModuleType:
    """An installed package, but with a private copy of one of its modules."""
    view = ModuleType(package)
    vars(view)["__getattr__"] = lambda key: getattr(importlib.import_module(package), key)
    setattr(view, name, inner)
    return view


class Loader:
    """Loads the files of one folder and their helpers, each once."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._builtins = vars(builtins) | {"__import__": self._import}
        self._modules: dict[Path, ModuleType] = {}
        # The imports that Python itself has served. NumPy repeats some in every call.
        self._ordinary: set[tuple[str, ...]] = set()

    def load(self, path: Path) -> ModuleType:
        """Runs a source file, or makes a package of a folder."""
        if path in self._modules:
            return self._modules[path]
        module = ModuleType(f"<{path}>".replace(".", ":"))  # Pickle reads a dot as a package's.
        vars(module).update(__file__=str(path), __builtins__=self._builtins)
        is_folder = path.is_dir()
        if is_folder or path.name == "__init__.py":
            module.__path__ = [str(path if is_folder else path.parent)]
        code = compile(b"" if is_folder else path.read_bytes(), path, "exec", dont_inherit=True)
        # Dataclasses look their module up by its name, which no import statement can spell.
        self._modules[path] = sys.modules[module.__name__] = module
        try:
            exec(code, vars(module))
        except BaseException:
            del self._modules[path]
            sys.modules.pop(module.__name__, None)
            raise
        return module

    def _import(
        self,
        name: str,
        globals: Mapping[str, Any] | None = None,  # noqa: A002 - the keywords of __import__
        locals: Mapping[str, Any] | None = None,  # noqa: A002
        fromlist: Sequence[str] | None = (),
        level: int = 0,
    ) -> ModuleType:
        parts, wanted = name.split("."), fromlist or ()
        if level:
            folder = Path((globals or {})["__file__"]).parents[level - 1]
            return self._import_from(folder, parts, wanted) if name else self._own(folder, wanted)
        if stands_in(name, wanted):
            return import_stand_in(name, wanted)
        if (name, *wanted) in self._ordinary or parts[0] in sys.stdlib_module_names:
            return builtins.__import__(name, globals, locals, wanted)
        if self._is_sibling(parts[0]):
            return self._import_from(self._folder, parts, wanted)
        return self._import_installed(parts, wanted)

    def _is_sibling(self, name: str) -> bool:
        path = _find([name], [self._folder])
        if not path or path.is_dir() or self._folder.name in ("site-packages", "dist-packages"):
            return False
        # What the program has imported already is shared with it, unless that has a real TBE.
        imported = getattr(sys.modules.get(name), "__file__", None)
        return imported is None or Path(imported).absolute() != path or _imports_tbe(path)

    def _import_installed(self, parts: list[str], wanted: Sequence[str]) -> ModuleType:
        """Python imports it, unless it needs the stand-ins or Python cannot find it."""
        name, path = ".".join(parts), _find_installed(parts)
        inner = [_find_installed([*parts, each]) for each in wanted if path and each != "*"]
        if not any(each and _imports_tbe(each) for each in [path, *inner]):
            try:
                module = builtins.__import__(name, fromlist=wanted)
            except ModuleNotFoundError as error:
                if error.name == parts[0]:
                    return self._import_unknown(parts, wanted, error)
                if not path or error.name not in PACKAGES:
                    raise
            else:
                self._ordinary.add((name, *wanted))
                return module
        assert path
        module = self._with_submodules(self.load(path), wanted)
        for length in range(0 if wanted else len(parts) - 1, 0, -1):
            module = _view_of(".".join(parts[:length]), parts[length], module)
        return module

    def _import_unknown(
        self, parts: list[str], wanted: Sequence[str], error: ModuleNotFoundError
    ) -> ModuleType:
        """A file in `impl/` imports `impl.helpers`, as TBE puts the folder above on the path."""
        if parts[0] == FRAMEWORK:
            return import_stand_in(".".join(parts), wanted)
        folders = [self._folder, *self._folder.parents]
        roots = [each.parent for each in folders if each.name == parts[0]]
        for root in self._folder, *roots:
            if _find(parts[:1], [root]):
                return self._import_from(root, parts, wanted)
        raise error

    def _import_from(self, root: Path, parts: Sequence[str], wanted: Sequence[str]) -> ModuleType:
        modules: list[ModuleType] = []
        for length, part in enumerate(parts, 1):
            name = ".".join(parts[:length])
            if (path := _find(parts[:length], [root])) is None:
                raise ModuleNotFoundError(f"No module named {name!r} in {root}", name=name)
            module = self.load(path)
            if modules:
                vars(modules[-1]).setdefault(part, module)
            modules.append(module)
        return self._with_submodules(modules[-1], wanted) if wanted else modules[0]

    def _own(self, folder: Path, wanted: Sequence[str]) -> ModuleType:
        """For `from . import`. The __init__.py may import every operator, so it seldom runs."""
        source = folder / "__init__.py"
        needs_source = source.is_file() and not all(_find([each], [folder]) for each in wanted)
        return self._with_submodules(self.load(source if needs_source else folder), wanted)

    def _with_submodules(self, module: ModuleType, wanted: Sequence[str]) -> ModuleType:
        folders = vars(module).get("__path__", [])
        for name in wanted:
            if name not in vars(module) and (path := _find([name], folders)):
                setattr(module, name, self.load(path))
        return module


def load(source: str | os.PathLike[str]) -> ModuleType:
    """Runs a file of operators that import from `te`, `topi` or `tbe`, and gives it as a module.

    `source` is the file's path, or a module's name such as "impl.add". Each call runs it anew.

    Only the `import` statements of the file and its helpers get opkiln's modules.
    `importlib.import_module` does not, and an installed `te`, `topi` or `tbe` is left alone. The
    helpers are the modules beside the file, those that it imports relatively or through its
    folder's name, and installed ones that import TBE. Each call has its own copies of them.
    """
    path: Path | None = Path(source).absolute()
    if isinstance(source, str) and re.fullmatch(r"\w+(\.\w+)*(?<!\.py)", source):
        path = _find_installed(source.split("."))
    if path is None:
        raise ModuleNotFoundError(f"No module named {source!r}", name=str(source))
    if path.is_dir():
        raise IsADirectoryError(f"{path} is a folder; name the operator's file in it")
    return Loader(path.parent).load(path)
