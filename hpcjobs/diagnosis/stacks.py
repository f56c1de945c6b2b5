"""The stacks that the watchdog in hpcjobs.sh records when a job stalls, and which of the processes are ranks."""

import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from hpcjobs.diagnosis.frames import Frame, read_frame

_PROCESS = re.compile(r"Process (\d{1,9}), parent (\d{1,9}), state (\w): (.*)")
_VARIABLE = re.compile(r"([A-Z_]+)=(\d{1,9})")
_ESCAPE = re.compile(r"\\(x[0-9a-f]{2}|u[0-9a-f]{4}|U00[01][0-9a-f]{5})")
_RANK_VARIABLES = ("OMPI_COMM_WORLD_RANK", "PMI_RANK", "RANK")
LOADER_WORKER = "_worker_loop"
_SERVICE = re.compile(r"/multiprocessing/\w+_tracker\.py|/compile_worker/")
_AWAITS_CHILD = re.compile(r"/(subprocess|multiprocessing/(process|spawn))\.py in (wait|communicate|join):")


@dataclass(eq=False)
class Process:
    node: str
    pid: int
    state: str
    name: str
    variables: dict[str, int] = field(default_factory=dict)
    frames: list[Frame] = field(default_factory=list)  # Of its main thread, the innermost first.
    children: "list[Process]" = field(default_factory=list)
    rank: int | None = None

    @property
    def own_frames(self) -> list[Frame]:
        return [frame for frame in self.frames if frame.is_own]

    @property
    def library_calls(self) -> str:
        """The frames below the last one in the user's code."""
        own = self.own_frames
        return "\n".join(map(str, self.frames[: self.frames.index(own[0])] if own else self.frames))

    @property
    def is_loader_worker(self) -> bool:
        return any(frame.function == LOADER_WORKER for frame in self.frames)

    @property
    def given_rank(self) -> int | None:
        """By its launcher. The RANK=0 of a job of one task tells nothing about the processes that it starts."""
        names = _RANK_VARIABLES[:-1] if self.variables.get("WORLD_SIZE") == 1 else _RANK_VARIABLES
        return next((self.variables[name] for name in names if name in self.variables), None)

    def family(self) -> "Iterator[Process]":
        yield self
        for child in self.children:
            yield from child.family()


def read_ranks(folder: Path) -> list[Process]:
    """One process for each rank. Where nothing numbers them, the Python programs that the job started."""
    tops = [top for path in sorted(folder.glob("*.txt")) for top in _read_node(path)]
    programs = [program for top in tops for program in _programs(top)]
    everyone = sorted((each for top in tops for each in top.family()), key=lambda each: each.state == "D")
    given = {each.given_rank: each for each in everyone if each.given_rank is not None}
    for process in (*given.values(), *programs):
        process.rank = process.variables.get("TORCH_RANK", process.given_rank)
    if given:
        numbered = [each for each in programs if each.rank is not None]
        found = {each.given_rank for each in numbered}
        return numbered + [process for rank, process in given.items() if rank not in found]
    tasks = Counter(each.variables.get("SLURM_PROCID") for each in programs)
    if len(tasks) == len(programs) > 1:
        for process in programs:
            process.rank = process.variables.get("TORCH_RANK", process.variables.get("SLURM_PROCID"))
    return programs


def _programs(process: Process) -> list[Process]:
    """The topmost Python is the rank, unless it only waits for its children. One with a rank of its own is another."""
    if process.is_loader_worker or (_SERVICE.search(process.library_calls) and not process.own_frames):
        return []
    below = [program for child in process.children for program in _programs(child)]
    is_idle = process.name.startswith("ray::") and not process.own_frames
    if not process.frames or is_idle or (below and _AWAITS_CHILD.search(process.library_calls)):
        return below
    return [process, *(each for each in below if _identity(each) != _identity(process))]


def _identity(process: Process) -> tuple[int | None, int | None]:
    return process.given_rank, process.variables.get("LOCAL_RANK")


def _read_node(path: Path) -> list[Process]:
    """The processes whose parent is not listed, each with its children."""
    lines: list[str] = []
    with suppress(OSError):
        lines = path.read_text(encoding="utf-8-sig", errors="replace").splitlines()
    parents: dict[Process, int] = {}
    process = Process(path.stem, 0, "", "")
    for line in lines:
        if found := _PROCESS.match(line):
            process = Process(path.stem, int(found[1]), found[3], found[4])
            parents[process] = int(found[2])
        elif found := _VARIABLE.fullmatch(line.strip()):
            process.variables[found[1]] = int(found[2])
        elif "(most recent call first)" in line:  # The main thread is the last.
            process.frames = []
        elif frame := read_frame(line):
            process.frames.append(frame._replace(file=_unescaped(frame.file), function=_unescaped(frame.function)))
    by_pid = {each.pid: each for each in parents}
    for child, parent in parents.items():
        if parent in by_pid:
            by_pid[parent].children.append(child)
    return [each for each, parent in parents.items() if parent not in by_pid]


def _unescaped(text: str) -> str:
    """faulthandler writes only ASCII."""
    return _ESCAPE.sub(lambda found: char if (char := _character(found[1])).isprintable() else found[0], text)


def _character(escape: str) -> str:
    return chr(min(int(escape[1:], 16), 0x10FFFF))
