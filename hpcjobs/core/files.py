"""Text files, read as people save them and written so that no reader sees half of one."""

import codecs
import contextlib
import os
from pathlib import Path

from hpcjobs.core.findings import Place, refusal
from hpcjobs.core.permissions import widest_mode

MAX_FILE_BYTES = 1024 * 1024
_USUAL_BYTES = 16 * 1024


def read_text(path: Path, limit: int = MAX_FILE_BYTES, errors: str = "strict") -> str:
    return decode(read_bytes(path, limit), path, errors)


def read_bytes(path: Path | str, limit: int = MAX_FILE_BYTES) -> bytes:
    place = Place(str(path))
    try:
        with open(path, "rb") as file:
            data = file.read(_USUAL_BYTES)  # A read sets aside all that it asks for.
            data += file.read(limit + 1 - len(data)) if len(data) == _USUAL_BYTES else b""
    except OSError as problem:
        message = f"cannot read the file: {problem.strerror}"
        raise refusal("unreadable-file", place, message, "check the path and its permissions") from None
    if len(data) > limit:
        message = f"the file is larger than {limit // 1024**2} MiB"
        raise refusal("too-large", place, message, "check that this is the right file, or split it")
    return data


def decode(data: bytes, path: Path | str, errors: str = "strict") -> str:
    """UTF-8 or UTF-16, with any line ends."""
    try:
        return data.decode(_encoding(data), errors).replace("\r\n", "\n").replace("\r", "\n")
    except UnicodeDecodeError as problem:
        place = Place(str(path), data.count(b"\n", 0, problem.start) + 1)
        message = f"byte 0x{data[problem.start]:02x} is not UTF-8 text"
        raise refusal("encoding", place, message, "save the file as UTF-8") from None


def is_wide(data: bytes) -> bool:
    return _encoding(data) != "utf-8-sig"


def _encoding(data: bytes) -> str:
    if data.startswith((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE)):
        return "utf-32"
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return "utf-16"
    if data[1:4:2] == b"\0\0":
        return "utf-16-le"
    return "utf-16-be" if data[0:3:2] == b"\0\0" else "utf-8-sig"


def tail_of(log: Path, start: int, most_bytes: int) -> str:
    """What follows the byte `start`, or the end of that. Empty if the log cannot be read."""
    try:
        with log.open("rb") as file:
            file.seek(max(start, file.seek(0, os.SEEK_END) - most_bytes))
            return file.read().decode(errors="replace")
    except OSError:
        return ""


def write_atomically(path: Path, content: str | bytes, mode: int = 0o666) -> None:
    """A file that is replaced does not become more open."""
    data = content.encode(errors="surrogateescape") if isinstance(content, str) else content
    draft = path.with_name(f".{path.name}.{os.urandom(4).hex()}")
    try:
        if path.exists():
            mode &= widest_mode([path], path.parent)
        with open(draft, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
            file.write(data)
        draft.replace(path)
    except OSError as problem:
        raise OSError(problem.errno, problem.strerror, str(path)) from None
    finally:
        with contextlib.suppress(OSError):  # On a read-only disk, this error would hide the first.
            draft.unlink()
