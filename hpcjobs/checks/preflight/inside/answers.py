"""One request: a program with its arguments, the packages that its launcher needs, and the torch build."""

import ast
import contextlib
import glob
import mmap
import os
import re
import sys
import warnings
from typing import Any

from hpcjobs.checks.preflight.inside.modules import Found, Modules, read
from hpcjobs.checks.preflight.inside.scopes import Scope
from hpcjobs.checks.preflight.inside.walk import Walk

_RUNS_ON_TORCH = re.compile(
    r"torch|^(lightning|(sentence_)?transformers|accelerate|deepspeed|diffusers|timm|trl|vllm)$"
)


def answer(request: "dict[str, Any]", path: "list[str]") -> "dict[str, Any]":
    warnings.simplefilter("ignore")
    script, starts_here = request["script"], path[:1] == [""]
    if starts_here:
        path[0] = os.path.dirname(os.path.realpath(script)) if script else os.getcwd()
    modules = Modules(path)
    torch = modules.child(None, "torch")
    version = read(os.path.join(torch.folders[0], "version.py")).decode("latin-1") if torch and torch.folders else ""
    # torch.distributed.launch adds an option, whose spelling changed with torch 2.
    rank = ["--local_rank=0" if re.search(r"__version__ *= *.1\.", version) else "--local-rank=0"]
    walk = Walk(modules, [rank * request["gets_rank"] + words for words in request["argument_lists"]])
    for name in request["needs"]:
        _find(walk, name, "need")
    with contextlib.suppress(SystemExit, RecursionError):  # The program ends here, or is too deep to follow.
        if script and not _is_packed(script):
            walk.load(Found("__main__", os.path.abspath(script), None), as_main=True)
        elif request["module"]:
            _run_module(walk, request["module"])
    return {
        "python": sys.executable,
        "version": ".".join(map(str, sys.version_info[:2])),
        "faults": walk.faults,
        "is_cut_short": walk.bytes_left < 0,
        "torch": _torch(torch.folders[0], version) if torch and torch.folders and request["reads_torch"] else None,
        "imports_torch": any(map(_RUNS_ON_TORCH.search, modules.sought)),
    }


def _is_packed(script: str) -> bool:
    return script.endswith(".pyc") or b"PK\x03\x04" in read(script)[:1000]


def _find(walk: Walk, name: str, role: str) -> "list[Found]":
    chain = walk.modules.chain(name)
    if len(chain) > name.count("."):
        return chain
    fault = walk.imports.missing_module(name, chain, must_load=True)
    walk.report(fault and dict(fault, role=role), ast.Pass(lineno=0), Scope(Found("", "", None)))
    return []


def _run_module(walk: Walk, name: str) -> None:
    chain = _find(walk, name, "program")
    if chain and chain[-1].folders is not None:
        chain = _find(walk, name + ".__main__", "program")
    for module in chain:
        walk.load(module, as_main=module is chain[-1] and module.is_own)


def _torch(folder: str, version: str) -> "dict[str, Any]":
    is_conda = bool(glob.glob(glob.escape(folder) + "/../../../../conda-meta/pytorch-[0-9]*.json"))
    return {"source": version, "arch_flags": _arch_flags(folder), "is_conda": is_conda}


def _arch_flags(folder: str) -> "str | None":
    """The string behind torch.cuda.get_arch_list()."""
    with contextlib.suppress(OSError, ValueError), open(folder + "/lib/libtorch_python.so", "rb") as file:
        data = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        found = re.search(rb"\0(sm_\d{2,3}[af]? ?(?:(?:sm|compute)_\d{2,3}[af]? ?)*)\0", data)
        return found.group(1).decode() if found else None
    return None
