"""Sending the project, or what has changed in it.

The names are dealt into groups, and the two sides compare a digest of each group. So the laptop keeps no state, and
lists only the groups that differ. The login node then asks for the content that it lacks.
"""

import hashlib
import json
import os
import re
import sys
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from hpcjobs.core.findings import Finding, Place, note, refusal
from hpcjobs.core.locations import file_name, home
from hpcjobs.core.mirrors import Mirror, held, mirrors_folder, native
from hpcjobs.lifecycle.git import commit_of
from hpcjobs.remote.channel import Channel, Message
from hpcjobs.remote.files import NO_ROOM, Offer, Progress, asking, checked_name, fetch, lock, opened_privately, unsafe
from hpcjobs.remote.listing import Entry, Listing, is_too_wide, project_of
from hpcjobs.remote.mirror import Stage, Update, sent_entries, set_mode

_GROUPS = 256
_MOST_IGNORED = 200
_OF_A_MISSING_FILE = r"missing-.*|unknown-(recipe|cluster)|unreadable-file"


def send_project(channel: Channel, folder: Path, with_files: bool = True, words: Sequence[str] = ()) -> str:
    """Returns a digest of all that was sent. From a home folder, only the files that `words` name travel."""
    folder = folder.resolve()
    root = project_of(folder)
    name = _name_of_copy(root)
    # Only the login node knows which files of a home folder a run needs, and it asks for them.
    if not with_files or (is_too_wide(root) and list(words[:1]) in (["resume"], ["rerun"])):
        channel.send("project", {"name": name})
        return ""
    listing = _listed(root, folder, words)
    groups = _grouped(listing.entries)
    digests = list(map(_digest, groups))
    commit, dirty = commit_of(root, (home().resolve(),)) if os.path.exists(root / ".git") else (None, None)
    ignored = sorted({listing.name_of(path) for path in listing.ignored}, key=lambda each: (each.count("/"), each))
    about = {"commit": commit, "dirty": dirty, "ignored": ignored[:_MOST_IGNORED]}
    where = {"name": name, "mode": root.stat().st_mode, "folder": listing.name_of(folder)}
    channel.send("project", {**where, "about": about, "digests": digests})
    offer = Offer({name: path for name, path in listing.paths.items() if listing.entries[name].is_file})
    while (message := offer.serve(channel)).kind == "groups":
        channel.send("answer", payload=zlib.compress(json.dumps([groups[index] for index in message.data]).encode()))
    return _digest(digests)


def send_if_here(channel: Channel, message: Message) -> None:
    """The login node asks for a run's project by its copy's name."""
    is_here = _name_of_copy(project_of(Path.cwd().resolve())) == message.data["name"]
    channel.send("answer", is_here)
    if is_here:
        send_project(channel, Path.cwd(), words=message.data["named"])


def _name_of_copy(root: Path) -> str:
    return f"{file_name(root.name)}-{_digest([_laptop_id(), str(root)])[:8]}"


def _listed(root: Path, folder: Path, words: Sequence[str]) -> Listing:
    listing = Listing(root)
    if not is_too_wide(root):
        listing.add_all()
        listing.add_folder(folder)
        return listing
    listing.add_named(words)
    if listing.paths:
        message = (
            f"this is your home folder or above it, so only these files are sent: {', '.join(sorted(listing.paths))}"
        )
        _tell(note("not-sent", Place(str(root)), message, "give the project a folder of its own"))
    return listing


def _laptop_id() -> str:
    """Two laptops may have a project at the same path, and a laptop's host name changes with its network."""
    path = home() / "laptop-id"
    path.parent.mkdir(parents=True, exist_ok=True)
    with opened_privately(path, "a+b") as file:
        lock(file, lambda: None)
        if not os.fstat(file.fileno()).st_size:
            file.write(f"{os.urandom(8).hex()}\n".encode())
        file.seek(0)
        return file.read().decode(errors="replace").strip()


def _grouped(entries: dict[str, Entry]) -> list[dict[str, Entry]]:
    groups: list[dict[str, Entry]] = [{} for _ in range(_GROUPS)]
    for name in sorted(entries):
        groups[zlib.crc32(name.encode(errors="surrogateescape")) % _GROUPS][name] = entries[name]
    return groups


def _digest(data: object) -> str:
    return hashlib.sha256(json.dumps(data).encode()).hexdigest()[:16]


def receive_project(channel: Channel) -> Path:
    """Returns the copy of the laptop's working folder. No other command changes it until `mirrors.release`."""
    request = channel.expect("project").data
    mirror = Mirror(mirrors_folder() / checked_name(request["name"]))
    mirror.root.parent.mkdir(parents=True, exist_ok=True)
    mirror.notes.mkdir(0o700, exist_ok=True)
    mirror.root.mkdir(0o700, exist_ok=True)
    if "digests" not in request:
        return mirror.root
    set_mode(mirror.root, request["mode"], may_open=not mirror.record())
    wanted, stage = _wanted(channel, mirror, request["digests"]), Stage(mirror)
    try:
        update = _updated(channel, mirror, wanted, stage, request["about"])
    except OSError as problem:
        if problem.errno not in NO_ROOM:
            raise
        stage.clear(age=0)
        message = f"the cluster has no room for the project: {problem.strerror}"
        fix = f"run `hpcjobs clean`, add data to .gitignore, or make {mirrors_folder()} a link to a larger disk"
        raise refusal("no-room", Place(str(mirror.root)), message, fix) from None
    for finding in update.doubts():
        _tell(finding)
    channel.send("received")
    return mirror.root / native(request["folder"] and checked_name(request["folder"]))


def _wanted(channel: Channel, mirror: Mirror, digests: list[str]) -> dict[str, Entry]:
    groups = _grouped(sent_entries(mirror.record()))
    if differing := [index for index, group in enumerate(groups) if _digest(group) != digests[index]]:
        answer = json.loads(zlib.decompress(asking(channel)("groups", differing).payload))
        for index, group in zip(differing, answer, strict=True):
            groups[index] = {checked_name(name): Entry(*entry) for name, entry in group.items()}
    wanted = {name: entry for group in groups for name, entry in group.items()}
    for name, entry in wanted.items():
        parent = name.rpartition("/")[0]
        if parent and not (parent in wanted and wanted[parent].is_folder):  # It would be written through a link.
            raise unsafe(name)
        if entry.is_file:
            checked_name(entry.content)
    return wanted


def _updated(channel: Channel, mirror: Mirror, wanted: dict[str, Entry], stage: Stage, about: dict[str, Any]) -> Update:
    """The lock is never held while waiting for the laptop, which may have gone to sleep."""
    while True:
        key = opened_privately(mirror.notes / "lock", "ab")
        try:
            lock(key, lambda: _tell("waiting for another command that uses this project"))
            update = Update(mirror, wanted)
            if not (spans := update.missing(stage)):
                update.apply(stage, about)
                held[mirror] = key
                return update
        finally:
            if mirror not in held:
                key.close()
        stage.take(fetch(asking(channel), spans, Progress("sending the project", spans)), wanted)


def why_missing(findings: Sequence[Finding]) -> Iterator[Finding]:
    """A note for each path that these findings miss, and that the laptop has and ignores."""
    texts = [f"{each.place} {each.message}" for each in findings if re.fullmatch(_OF_A_MISSING_FILE, each.rule)]
    for mirror in held if texts else ():
        for path in (mirror.root / native(name) for name in mirror.record().get("ignored", ())):
            name = os.path.relpath(path)
            pattern = rf"""(^|[\s`'"=])({re.escape(str(path))}|{re.escape(name)})($|[\s`'"/,;:])"""
            if not os.path.lexists(path) and any(re.search(pattern, text) for text in texts):
                fix = f"make it, or copy it once, to {path} on the cluster; it stays there, and jobs can use it"
                yield note("not-sent", Place(name), "this was not sent, as it is ignored or is an environment", fix)


def _tell(message: object) -> None:
    sys.stderr.write(f"{message}\n")
    sys.stderr.flush()
