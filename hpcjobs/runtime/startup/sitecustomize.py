"""Python imports this when it starts.

Once the program has imported its trainer, the adapter is applied to it. With `stall`, it can be asked for its stacks.

Every Python of the job runs this file, also a site's old one, so it imports little and keeps to Python 3.6.
"""

import os
import sys
from contextlib import suppress
from importlib import import_module
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import find_spec, module_from_spec
from types import ModuleType

_STALL_SIGNAL = 57  # As in hpcjobs.sh.
_TRAINER_MODULES = {
    "lightning": ("lightning.pytorch.trainer.trainer", "pytorch_lightning.trainer.trainer"),
    "transformers": ("transformers.trainer",),
}


class _Adapting:
    """A finder that leaves the finding and loading to the others."""

    def __init__(self, framework: str) -> None:
        self._framework, self._waiting = framework, set(_TRAINER_MODULES[framework])

    def find_spec(self, name: str, path: object = None, target: object = None) -> "ModuleSpec | None":
        if name not in self._waiting:
            return None
        self._waiting.remove(name)
        try:
            spec = find_spec(name)
        finally:
            self._waiting.add(name)
        if spec and spec.loader:
            load = spec.loader.exec_module

            def load_and_adapt(module: ModuleType) -> None:
                load(module)
                if module.__name__ == name:  # A loader may serve many modules.
                    import_module(f"hpcjobs.runtime.frameworks.{self._framework}").adapt(module)

            spec.loader.exec_module = load_and_adapt  # type: ignore[method-assign]
        return spec


class _Stacks:
    """faulthandler writes them from C, so a rank that is blocked in a collective answers too.

    The file is deleted at once. The watchdog finds it among the process's open files, also inside a container.
    """

    def __init__(self) -> None:
        import signal

        self._open()
        signal.signal(_STALL_SIGNAL, self._add_rank)
        self._register()
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._after_fork)

    def _open(self) -> None:
        folder = "/dev/shm" if os.access("/dev/shm", os.W_OK) else "/tmp"
        path = f"{folder}/hpcjobs-stacks.{os.urandom(8).hex()}"
        self._file = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
        os.unlink(path)
        self._identity = os.fstat(self._file)

    def _register(self) -> None:
        import faulthandler

        faulthandler.register(_STALL_SIGNAL, self._file, all_threads=True, chain=True)

    def _is_open(self) -> bool:
        """A daemon closes every file, and the number may then be another one's."""
        with suppress(OSError):
            return os.path.samestat(os.fstat(self._file), self._identity)
        return False

    def _after_fork(self) -> None:
        with suppress(OSError):
            if self._is_open():
                os.close(self._file)
            self._open()
            self._register()

    def _add_rank(self, *_: object) -> None:
        """A process that its own program has spawned has no RANK in its first environment."""
        import faulthandler

        if not self._is_open():
            return
        if not os.fstat(self._file).st_size:  # Lightning restores every handler, but can do so only for Python's.
            faulthandler.dump_traceback(self._file)
        distributed = sys.modules.get("torch.distributed")
        with suppress(Exception):  # There is no process group, or torch is half imported.
            os.write(self._file, f"TORCH_RANK={distributed.get_rank()}\n".encode())  # type: ignore[union-attr]


def _run_the_hidden_one() -> None:
    """The environment may have a sitecustomize of its own."""
    spec = PathFinder.find_spec(__name__, [each for each in sys.path if each != os.path.dirname(__file__)])
    if spec and spec.loader:
        spec.loader.exec_module(module_from_spec(spec))


if __name__ == "sitecustomize":
    if os.environ.get("HPCJOBS_FRAMEWORK") in _TRAINER_MODULES:
        sys.meta_path.insert(0, _Adapting(os.environ["HPCJOBS_FRAMEWORK"]))
    if "HPCJOBS_STALL" in os.environ:
        with suppress(OSError, ValueError):  # No folder can be written, or this is not the main interpreter.
            _Stacks()
    _run_the_hidden_one()
