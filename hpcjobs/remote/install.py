"""Runs alone on a login node, with any Python from 3.10. It unpacks hpcjobs into a virtual environment of its own.

Jobs and helper processes can then start this hpcjobs with `sys.executable`, as they would an installed one.
"""

import io
import os
import shutil
import sys
import sysconfig
import venv
import zipfile


def install(folder: str, archive: bytes) -> None:
    """The folder appears whole or not at all."""
    draft = f"{folder}.{os.urandom(4).hex()}"
    try:
        venv.create(draft, symlinks=True)
        packages = sysconfig.get_path("purelib", "posix_prefix", {"base": draft})
        zipfile.ZipFile(io.BytesIO(archive)).extractall(packages)
        if not os.path.exists(f"{folder}/bin/python"):  # Otherwise another command was quicker.
            shutil.rmtree(folder, ignore_errors=True)  # Its Python may have been removed.
            os.rename(draft, folder)
    except OSError as problem:
        if not os.path.exists(f"{folder}/bin/python"):
            sys.exit(f"cannot install hpcjobs in {os.path.dirname(folder)}: {problem.strerror}")
    finally:
        shutil.rmtree(draft, ignore_errors=True)


if __name__ == "__main__":
    size = int(sys.stdin.buffer.readline() or -1)
    data = sys.stdin.buffer.read(size)
    if len(data) != size:
        sys.exit("the connection broke")
    install(sys.argv[1], data)
