"""The login node's side: runs one command line for a laptop, and ends."""

import contextlib
import gc
import os
import queue
import shutil
import signal
import sys
import threading
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from hpcjobs.core import mirrors
from hpcjobs.core.files import write_atomically
from hpcjobs.core.findings import Finding
from hpcjobs.core.locations import home, laptop_settings
from hpcjobs.lifecycle.dispatch import witnesses
from hpcjobs.remote import link
from hpcjobs.remote.channel import Channel, Disconnected, Message, signals_held
from hpcjobs.remote.streams import laptops_streams
from hpcjobs.runs.folder import Run

_INCOMING, _OUTGOING = 7, 8  # As login.sh leaves them.
_MOST_WAITING = 16
_SECONDS_TO_NOTE = 120
_NOT_SENT = {
    "files outside the project, or ignored, are not sent there": "unknown-recipe unknown-cluster unreadable-file",
    "environments are not sent there; make one in the project's copy, or use `uv` or `pixi`": "missing-environment",
    "your variables are not sent there": "unset-variable",
}
_WITHOUT_SLURM = {"no-slurm", "slurm-unreachable", "cannot-cancel"}


class Laptop(Channel):
    """Listens all the time, for Ctrl-C and for the connection's end."""

    def __init__(self, incoming: int, outgoing: int) -> None:
        for number in (incoming, outgoing):
            os.set_inheritable(number, False)
        super().__init__(os.fdopen(incoming, "rb"), os.fdopen(outgoing, "wb"))
        self.request: dict[str, Any] = super().receive().data
        self.arguments: list[str] = self.request["arguments"]
        self._waiting: queue.Queue[Message | None] = queue.Queue(_MOST_WAITING)
        self._is_gone = self._is_submitting = False
        self._followed: str | None = None
        signal.signal(signal.SIGHUP, self._hang_up)
        signal.signal(signal.SIGINT, signal.default_int_handler)
        signal.pthread_sigmask(signal.SIG_SETMASK, ())
        with signals_held():
            threading.Thread(target=self._listen, daemon=True).start()

    def send(self, kind: str, data: Any = None, payload: bytes = b"") -> None:
        with signals_held():  # Half a message would spoil all that follow.
            super().send(kind, data, payload)

    def receive(self) -> Message:
        if message := self._waiting.get():
            return message
        self._waiting.put(None)
        raise Disconnected

    def prepare(self) -> dict[str, Any] | None:
        """Takes in all that travels. Returns the note that the same command left when its connection broke."""
        if self.request["settings"]:
            laptop_settings.append(_stored(self.request["settings"]))
        folder = Path.home()
        if self.request["has_project"]:
            from hpcjobs.remote.project import receive_project

            folder = receive_project(self)
        os.chdir(folder)
        os.environ["PWD"] = str(folder)
        _, earlier, piped = self.expect("run")
        if piped:  # For a command that names /dev/stdin as a file.
            import tempfile

            with tempfile.TemporaryFile(buffering=0) as file:
                file.write(piped)
                os.dup2(file.fileno(), 0)
        return dict(earlier) if earlier else None

    def in_its_words(self, output: bytes) -> bytes:
        """A message about the config or a profile names the file to edit, and not its copy."""
        for copy in laptop_settings:
            output = output.replace(bytes(copy), os.fsencode(self.request["home"]))
        return output

    def remarks(self, findings: Iterable[Finding]) -> Iterator[str]:
        """What the fix of an error leaves out, since it is worded for someone who is logged in here."""
        rules = {finding.rule for finding in findings}
        yield from (remark for remark, about in _NOT_SENT.items() if rules & set(about.split()))
        if rules & _WITHOUT_SLURM and not shutil.which("sbatch"):
            line = f"hosts: {{{self.request['alias']}: {{setup: module load slurm}}}}"
            config = Path(self.request["home"], "config.yaml")
            yield f"Slurm is not on its PATH, so load it with a line such as `{line}` in {config}"

    def update_copy(self, mirror: mirrors.Mirror, named: list[str]) -> None:
        from hpcjobs.remote.project import receive_project

        self.send("wanted", {"name": mirror.root.name, "named": named})
        if self.expect("answer").data:
            receive_project(self)

    def before_queueing(self, run: Run, number: int) -> None:
        """Nothing is queued until the laptop has noted the run. From then on the command does without the laptop."""
        if self._is_submitting:
            return
        self._is_submitting = True
        mirrors.release()  # The run has its snapshot, and this process may outlive a laptop that went to sleep.
        self.send("queueing", {"run": run.id, "dir": str(run.path), "number": number})
        with contextlib.suppress(queue.Empty):
            if self._waiting.get(timeout=_SECONDS_TO_NOTE):
                return
        raise Disconnected

    def following(self, run: str) -> None:
        """From here on the command only watches, so it ends with the connection, and leaves the jobs alone."""
        mirrors.release()
        if run != self._followed:
            self._followed = run
            with contextlib.suppress(Disconnected):
                self.send("following", run)
        if self._is_gone:
            os._exit(1)

    def _listen(self) -> None:
        with contextlib.suppress(Disconnected):
            while True:
                message = super().receive()
                if message.kind == "interrupt":
                    os.killpg(0, signal.SIGINT)
                else:
                    self._waiting.put(message)
        self._is_gone = True
        if self._followed:
            os._exit(1)
        if not self._is_submitting:
            os.kill(os.getpid(), signal.SIGHUP)
        self._waiting.put(None)

    def _hang_up(self, *_: object) -> None:
        if not self._is_submitting:
            raise Disconnected


def _stored(settings: dict[str, tuple[str, int]]) -> Path:
    """A folder's files never change, so commands with different settings can run at once."""
    import hashlib

    folder = home() / "settings" / hashlib.sha256(ascii(settings).encode()).hexdigest()[:12]
    for name, (text, mode) in settings.items():
        if not (folder / name).exists():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            write_atomically(folder / name, text.encode("latin-1"), mode)
    return folder


@contextlib.contextmanager
def serving(mark: str) -> Iterator[Laptop]:
    """The body is the command. Its exit status goes to the laptop, and then the process ends."""
    gc.set_threshold(100_000)
    if os.getpgrp() != os.getpid():
        os.setpgid(0, 0)  # Ctrl-C goes to a whole group, as from a terminal.
    os.write(_OUTGOING, f"\n{mark} ready\n".encode())
    with contextlib.suppress(Disconnected):
        laptop, status = Laptop(_INCOMING, _OUTGOING), 0
        link.laptops.append(laptop)
        witnesses.append(laptop.before_queueing)
        mirrors.updaters.append(laptop.update_copy)
        with laptops_streams(laptop, laptop.request["terminals"], laptop.in_its_words):
            try:
                yield laptop
            except SystemExit as ending:
                status = int(ending.code or 0)
            except Disconnected:
                raise
            except Exception:
                sys.excepthook(*sys.exc_info())
                status = 1
        laptop.send("exit", status)
    os._exit(0)  # Python cannot shut down while a thread is reading.
