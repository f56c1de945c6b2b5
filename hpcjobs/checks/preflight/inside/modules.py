"""Where an import leads, found without importing anything."""

import functools
import glob
import os
import re
import sys
from importlib.machinery import BuiltinImporter, FrozenImporter, PathFinder
from typing import Any, NamedTuple

_LIBRARY = os.path.dirname(os.__file__)
_LOADED_AT_START = frozenset(sys.modules)
# These only look. Others, such as meson-python's, start a build when they are asked.
_PASSIVE_FINDERS = ("__editable__", "editables", "_distutils_hack", "_virtualenv")
_MAKES_MODULES = r"__path__\s*(\+?=|\[|\.(append|insert|extend))|declare_namespace|meta_path"
_MAKES_NAMES = r"import\s*\*|__getattr__|\b(globals|locals|vars)\(\)|\b(exec|setattr)\(|sys\.modules|__dict__"
CHANGES_PATH = r"sys\.path\s*\+?=(?!=)|\.path\[[^]]*\]\s*=(?!=)|\.path\.(append|insert|extend)\(|addsitedir|meta_path"
CHANGES_PATH += r"|from sys import.*\bpath\b|sys\.modules(\[.*\]\s*=(?!=)|\.(setdefault|update))|\bpip3?\b.{1,9}install"


class Found(NamedTuple):
    name: str
    file: str  # Empty where it has no source.
    folders: "list[str] | None"  # Of a package.

    @property
    def is_own(self) -> bool:
        """Whether it is a part of the project, and not of an installed package."""
        is_installed = self.file.startswith(_LIBRARY + "/") or re.search(r"/(site|dist)-packages/|\.egg/", self.file)
        root = self.file.rsplit("/", self.name.count(".") + 1 + (self.folders is not None))[0]
        return bool(self.file) and not is_installed and not _was_installed(root, self.name.partition(".")[0])

    @property
    def text(self) -> str:
        return _text(self.file)

    @property
    def is_opaque(self) -> bool:
        """Compiled, or in an archive."""
        return not self.file and not (self.folders and all(map(_is_namespace, self.folders)))

    def mentions(self, name: str) -> bool:
        return re.search(r"\b" + re.escape(name) + r"\b", self.text) is not None

    def may_have(self, name: str) -> bool:
        return self.is_opaque or name.startswith("__") or self.mentions(name) or _has(_MAKES_NAMES, self.text)

    def may_make_module(self, name: str) -> bool:
        is_aliased = "sys.modules" in self.text and (self.is_own or self.folders is None or self.mentions(name))
        return self.is_opaque or is_aliased or _has(_MAKES_MODULES, self.text)


def _has(pattern: str, text: str) -> bool:
    return re.search(pattern, text) is not None


def _is_namespace(folder: str) -> bool:
    return os.path.isdir(folder) and not glob.glob(glob.escape(folder) + "/__init__.*")


def read(file: str) -> bytes:
    try:
        with open(file, "rb") as stream:
            return stream.read()
    except OSError:
        return b""


@functools.lru_cache(maxsize=1024)
def _text(file: str) -> str:
    return read(file).decode("utf-8", "replace")


@functools.lru_cache(maxsize=1024)
def _was_installed(folder: str, name: str) -> bool:
    """As by `pip install --target`."""
    records = glob.glob(glob.escape(folder) + "/*.dist-info/RECORD")
    return any("\n" + name + "/" in "\n" + _text(record) for record in records)


def _owner(finder: Any) -> str:
    return str(getattr(finder, "__module__", ""))


class Modules:
    def __init__(self, path: "list[str]") -> None:
        self.path = path
        self.sought: set[str] = set()
        others = [each for each in sys.meta_path if not _owner(each).startswith("_frozen_importlib")]
        self.finders: list[Any] = [each for each in others if _owner(each).startswith(_PASSIVE_FINDERS)]
        self.unasked = [_owner(each) for each in others if each not in self.finders]

    def chain(self, name: str) -> "list[Found]":
        """Each package on the way to `name`, and then that module, as far as they are found."""
        found: list[Found] = []
        self.sought.add(name.partition(".")[0])
        for part in name.split("."):
            module = self.child(found[-1] if found else None, part)
            if module is None:
                break
            found.append(module)
        return found

    def child(self, parent: "Found | None", part: str) -> "Found | None":
        name, folders = (parent.name + "." + part, parent.folders) if parent else (part, self.path)
        if name in sys.builtin_module_names:
            return Found(name, "", None)
        # By its last part alone, or a namespace package would look for its imported parent.
        spec = PathFinder.find_spec(part, folders) if folders else None
        for finder in (*self.finders, BuiltinImporter, FrozenImporter):
            if spec is None or spec.loader is None:
                spec = finder.find_spec(name, folders if parent else None) or spec
        if spec is None:
            return Found(name, "", None) if name in _LOADED_AT_START else None
        file, inner = spec.origin or "", spec.submodule_search_locations
        has_source = file.endswith(".py") and os.path.isfile(file)
        return Found(name, os.path.abspath(file) if has_source else "", None if inner is None else list(inner))

    def names_in(self, parent: "Found | None") -> "list[str]":
        folders = (parent.folders or []) if parent else self.path
        files = (file for folder in folders for file in glob.glob(os.path.join(glob.escape(folder), "*")))
        names = {re.sub(r"\.py$", "", os.path.basename(file)) for file in files}
        return sorted(name for name in names if name.isidentifier())


def folder_holding(name: str, roots: "list[str]", depth: int) -> "str | None":
    """A folder at most `depth` below one of `roots` in which there is a module of this name."""
    level = roots
    for below in range(depth + 1):
        for folder in level:
            stem = os.path.join(folder, name)
            if os.path.isdir(stem) or os.path.isfile(stem + ".py"):
                return folder
        level = [each for folder in level[:100] for each in _subfolders(folder)] if below < depth else []
    return None


def _subfolders(folder: str) -> "list[str]":
    """A data set's thousands of entries are not read."""
    try:
        with os.scandir(folder) as entries:
            first = filter(None, (next(entries, None) for _ in range(200)))
            return sorted(each.path for each in first if not each.name.startswith(".") and each.is_dir())
    except OSError:
        return []
