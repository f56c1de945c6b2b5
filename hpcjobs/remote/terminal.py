"""`shell` and its user: on a login node, or from a laptop through the command's one session, which has no terminal."""

import contextlib
import fcntl
import os
import signal
import subprocess
import sys
import termios
import tty
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from hpcjobs.backends import Report
from hpcjobs.core import mirrors
from hpcjobs.core.findings import Finding
from hpcjobs.lifecycle.interactive import Allocation, allocation_for
from hpcjobs.planning.job import Job
from hpcjobs.remote.channel import Channel
from hpcjobs.remote.flows import CHUNK_BYTES, Flow, in_background
from hpcjobs.remote.link import laptop
from hpcjobs.remote.ports import Entrance, Forward, Step

_KEYS = 0  # The number of the stream of input. Connections have the others.
_END_OF_INPUT = b"\x04"
_LAST_OUTPUT_SECONDS = 2


def open_shell(job: Job, runs_dir: Path | None, is_terminal: bool, forwards: Sequence[Forward], report: Report) -> int:
    mirrors.release()
    with allocation_for(job, runs_dir, is_terminal) as allocation:
        if channel := laptop():
            return _run_for_laptop(allocation, channel)
        step = Step(lambda message: entrance.handle(message), allocation.on_first_node)
        entrance = Entrance(forwards, step.send, report)
        with contextlib.closing(step), contextlib.closing(entrance):
            return allocation.run()


def _run_for_laptop(allocation: Allocation, channel: Channel) -> int:
    """salloc gets a terminal of its own if the laptop has one, and else pipes."""
    channel.send("shell")
    _, name, size = channel.expect("terminal")
    with contextlib.ExitStack() as stack:
        step = Step(lambda message: channel.send(*message), allocation.on_first_node)
        stack.callback(step.close)
        if size:
            ours, theirs = os.openpty()
            stack.callback(os.close, ours)
            fcntl.ioctl(ours, termios.TIOCSWINSZ, size)
            streams: dict[str, Any] = {"stdin": theirs, "stdout": theirs, "stderr": theirs}
            process = allocation.start({"TERM": name}, **streams, start_new_session=True, preexec_fn=_take_terminal)
            os.close(theirs)
            keyboard = screen = ours
        else:
            process = allocation.start({}, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
            assert process.stdin
            assert process.stdout
            keyboard, screen = process.stdin.fileno(), process.stdout.fileno()
        stack.callback(process.send_signal, signal.SIGHUP)  # When the laptop goes away, salloc ends the job.
        keys = Flow(channel.send, _KEYS)
        in_background(lambda: _type(keys, keyboard, process))
        listener = in_background(lambda: _listen(channel, keys, step, keyboard))
        showing = in_background(lambda: _show(screen, channel))
        status = process.wait()
        showing.join(_LAST_OUTPUT_SECONDS if size else None)
    channel.send("shell-ended")
    listener.join()
    return status


def _take_terminal() -> None:
    fcntl.ioctl(0, termios.TIOCSCTTY, 0)


def _type(keys: Flow, keyboard: int, process: "subprocess.Popen[bytes]") -> None:
    with contextlib.suppress(OSError):
        keys.write_all(lambda data: _write(keyboard, data))
        if process.stdin:
            process.stdin.close()
        else:
            os.write(keyboard, _END_OF_INPUT)


def _write(number: int, data: bytes) -> None:
    while data:
        data = data[os.write(number, data) :]


def _listen(channel: Channel, keys: Flow, step: Step, terminal: int) -> None:
    while (message := channel.receive()).kind != "shell-ended":
        if message.kind == "size":
            with contextlib.suppress(OSError):
                fcntl.ioctl(terminal, termios.TIOCSWINSZ, message.payload)
        elif message.data == _KEYS:
            keys.handle(message)
        else:
            step.send(*message)


def _show(screen: int, channel: Channel) -> None:
    with contextlib.suppress(OSError):  # A terminal says so when its last user has gone.
        while data := os.read(screen, CHUNK_BYTES):
            channel.send("out", payload=data)


def attend(channel: Channel, forwards: Sequence[Forward]) -> None:
    """On the laptop, until the shell has ended."""
    is_terminal = os.isatty(0)

    def report(finding: Finding) -> None:
        text = f"{finding}\n"
        sys.stderr.write(text.replace("\n", "\r\n") if is_terminal and os.isatty(2) else text)
        sys.stderr.flush()

    entrance, keys = Entrance(forwards, channel.send, report), Flow(channel.send, _KEYS)
    with contextlib.closing(entrance), _raw_terminal(channel) if is_terminal else contextlib.nullcontext():
        channel.send("terminal", os.environ.get("TERM", "dumb"), _size() if is_terminal else b"")
        in_background(lambda: keys.send_all(lambda count: os.read(0, count)))
        while (message := channel.receive()).kind != "shell-ended":
            (keys if message.data == _KEYS else entrance).handle(message)
    channel.send("shell-ended")


def _size() -> bytes:
    """Rows, columns and pixels, which Linux and macOS lay out alike."""
    return fcntl.ioctl(0, termios.TIOCGWINSZ, bytes(8))


@contextlib.contextmanager
def _raw_terminal(channel: Channel) -> Iterator[None]:
    """Every key goes to the node, Ctrl-C too."""
    settings = termios.tcgetattr(0)
    handlers: dict[int, Callable[[int, object], object]] = {
        signal.SIGWINCH: lambda number, _: in_background(lambda: channel.send("size", payload=_size())),
        signal.SIGTERM: lambda number, _: sys.exit(128 + number),
    }
    before = {number: signal.signal(number, handler) for number, handler in handlers.items()}
    tty.setraw(0, termios.TCSADRAIN)
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
        with contextlib.suppress(termios.error):  # The window was closed.
            termios.tcsetattr(0, termios.TCSADRAIN, settings)
