"""For a command that runs on a login node: the files that it writes for the user go to the laptop."""

import contextlib
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from hpcjobs.core.files import write_atomically
from hpcjobs.core.findings import Place, refusal
from hpcjobs.remote.channel import Channel, Message
from hpcjobs.remote.files import checked_name, unsafe

if TYPE_CHECKING:
    from hpcjobs.remote.client import LoginNode

Written = dict[str, tuple[bytes, int]]  # The content and mode of each file, by its name.

# What a page, a job's script, the other scripts and the zip say near their start. A mere `hpcjobs` proves nothing.
_MARKS = (b": hpcjobs report</title>", b"`hpcjobs submit` passes a folder", b"# hpcjobs.sh: ", b"hpcjobs/__init__")
_MARK_BYTES = 64 * 1024


def own_parameters(command: click.Command, channel: "LoginNode") -> dict[str, Any]:
    """On the laptop. Where to write is read from its own command line, and is never the login node's to say."""
    name, *arguments = channel.route.arguments
    if name != command.name:
        raise unsafe(str(command.name))
    return command.make_context(name, arguments).params


@contextlib.contextmanager
def for_laptop(channel: Channel, kind: str, about: Any = None) -> Iterator[Path]:
    """A folder whose files are sent afterwards."""
    with tempfile.TemporaryDirectory() as private:
        (folder := Path(private, "files")).mkdir()
        yield folder
        files = {path: path.read_bytes() for path in folder.iterdir()}
        listed = [(path.name, len(content), path.stat().st_mode) for path, content in files.items()]
        channel.send(kind, [about, listed], b"".join(files.values()))


def received(message: Message) -> tuple[Any, Written]:
    (about, listed), files, position = message.data, {}, 0
    for name, size, mode in listed:
        if "/" in checked_name(name) or name.startswith("."):
            raise unsafe(name)
        files[name] = message.payload[position : position + size], mode & 0o777
        position += size
    return about, files


def write_all(files: dict[Path, tuple[bytes, int]]) -> None:
    """Only an empty file, or one of the same kind that hpcjobs wrote, is replaced."""
    for path in filter(Path.is_file, files):
        with path.open("rb") as file:
            start = file.read(_MARK_BYTES)
        if start and not any(mark in start and mark in files[path][0] for mark in _MARKS):
            message = "the file is there already, and hpcjobs did not write it"
            raise refusal("would-overwrite", Place(str(path)), message, "remove it, or give another path")
    for path, (content, mode) in files.items():
        if path.exists() and not path.is_file():  # Such as /dev/stdout.
            path.write_bytes(content)
        else:
            path.parent.mkdir(parents=True, exist_ok=True)
            write_atomically(path.resolve(), content, mode)
