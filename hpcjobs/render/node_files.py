"""The files that go with a script: hpcjobs.sh, and the zip with `hpcjobs.runtime` and the workloads."""

import io
from pathlib import Path

from hpcjobs.core.locations import bundled

ZIP_NAME = "hpcjobs.zip"
BOOKKEEPING_NAME = "hpcjobs.sh"

_PACKAGE = Path(__file__).parent.parent
# Where hpcjobs is installed as well, the zip must not hide the rest of it.
_KEEP_THE_REST = '\n__path__ = __import__("pkgutil").extend_path(__path__, __name__)\n'


def bookkeeping() -> str:
    return "\n".join(map(_template, (BOOKKEEPING_NAME, "hpcjobs.progress.sh", "hpcjobs.stall.sh")))


def _template(name: str) -> str:
    return (bundled("templates") / name).read_text(encoding="utf-8")


def signal_forwarding() -> str:
    """The part of hpcjobs.sh on signals, for a script that cannot do without it."""
    return _template(BOOKKEEPING_NAME).partition("\n# ---- Signals\n")[2].partition("\n\n")[2].rstrip("\n")


def node_zip() -> bytes:
    """The same bytes every time."""
    import zipfile

    files = {"hpcjobs/__init__.py": (_PACKAGE / "__init__.py").read_bytes() + _KEEP_THE_REST.encode()}
    for folder in ("runtime", "workloads"):
        for path in sorted((_PACKAGE / folder).rglob("*.py")):
            files[f"hpcjobs/{path.relative_to(_PACKAGE).as_posix()}"] = path.read_bytes()
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, content in files.items():
            archive.writestr(zipfile.ZipInfo(name), content)
    return buffer.getvalue()
