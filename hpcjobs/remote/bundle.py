"""This hpcjobs and its libraries as pure Python, for a login node that has neither."""

import hashlib
import importlib.util
import io
import os
from collections.abc import Iterator
from typing import Any

from hpcjobs import __version__
from hpcjobs.core.locations import bundled

_PACKAGES = "hpcjobs click jinja2 markupsafe yaml submitit cloudpickle typing_extensions".split()
_NOT_PORTABLE = (".so", ".pyd", ".pyc", ".c")


def _roots() -> dict[str, str]:
    """By their paths in site-packages."""
    roots = {f"hpcjobs/{folder}": str(bundled(folder)) for folder in ("templates", "recipes")}
    for name in _PACKAGES:
        spec: Any = importlib.util.find_spec(name)
        path = os.path.dirname(spec.origin) if spec.submodule_search_locations else spec.origin
        roots[os.path.basename(path)] = path
    return roots


def _below(name: str, path: str) -> Iterator[tuple[str, str]]:
    if not os.path.isdir(path):
        yield name, path
        return
    for entry in os.listdir(path):
        if entry != "__pycache__" and not entry.startswith(".") and not entry.endswith(_NOT_PORTABLE):
            yield from _below(f"{name}/{entry}", f"{path}/{entry}")


class Bundle:
    def __init__(self) -> None:
        self.files: dict[str, bytes] = {}
        for name, path in sorted(file for root in _roots().items() for file in _below(*root)):
            with open(path, "rb", buffering=0) as file:
                self.files[name] = file.read()

    def version(self, setup: str) -> str:
        """It changes with any file, and with the line that chooses the Python."""
        digest = hashlib.sha256(setup.encode())
        for name, content in self.files.items():
            digest.update(f"\0{name}\0{len(content)}\0".encode() + content)
        return f"{__version__}-{digest.hexdigest()[:12]}"

    def archive(self) -> bytes:
        import zipfile

        buffer = io.BytesIO()
        with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
            for name, content in self.files.items():
                archive.writestr(name, content)
        return buffer.getvalue()
