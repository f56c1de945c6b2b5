"""A run's folder. docs/runs.md describes its files.

Every file is written whole and then renamed. What a later writer overwrites can be found out again, so no lock is
needed.
"""

import json
import os
import re
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, fields, replace
from pathlib import Path
from typing import Any, TypeVar

from hpcjobs.core.files import write_atomically
from hpcjobs.core.findings import Place, Refusal, refusal
from hpcjobs.slurm.options import Directives
from hpcjobs.slurm.packs import PackShape

RUN_FORMAT = 1
RECORD = "hpcjobs.json"
EXIT_STATUS = "exit_status"
STARTED = "started"
CANCELLED = "cancelled"
REQUEUES = "requeues"
GPU_USE = "gpu-use.csv"
POINT = "point.json"
USAGE = "usage.json"
LABELS = "hpcjobs-labels.json"
ATTEMPTS = "attempts"
CHANGE = "attempt.json"
CODE = "code"
MANIFEST = "hpcjobs-code.json"
ORIGIN = "hpcjobs-origin.json"

T = TypeVar("T")


@dataclass(frozen=True)
class JobRecord:
    script: str  # Relative to the run's folder.
    log: str  # A Slurm pattern; a relative one lies in the run's folder.
    error_log: str | None
    log_fields: dict[str, str]
    directives: Directives
    ranks: int = 1  # Above 1, each has a log of its own too.
    step: str = ""
    after: list[str] = field(default_factory=list)
    max_parallel: int | None = None
    points: list[int] | None = None  # A sweep's point for each array index.
    pack: dict[str, Any] | None = None  # A PackShape, if several of those points share a Slurm job.
    retries: bool = False  # It may requeue itself after a failure.

    def __post_init__(self) -> None:
        if self.pack:
            PackShape.read(self.pack)


@dataclass(frozen=True)
class RunRecord:
    run: str
    name: str
    created: float
    hpcjobs: str
    submitted_from: str
    jobs: list[JobRecord]
    code: dict[str, Any] | None = None
    is_trial: bool = False

    @property
    def has_snapshot(self) -> bool:
        return self.code is not None and bool(self.code.get("snapshot", True))


@dataclass(frozen=True)
class Change:
    """What an attempt with another recipe or other code adds to the run's record."""

    jobs: list[JobRecord]
    code: dict[str, Any] | None = None


@dataclass
class Queued:
    """One job of the record, as it was handed to a backend."""

    job: int
    tasks: list[int] | None
    id: str | None = None  # None until the backend has answered.
    log_offsets: dict[str, int] = field(default_factory=dict)  # The size of each log beforehand, by task.
    abandoned: bool = False  # Slurm refused this job or an earlier one, so it was never queued.
    cluster: str | None = None  # The one that took it, of those that the job names.
    own_ids: dict[str, str] = field(default_factory=dict)  # By task, where a log's name has `%j`. `resume` keeps them.

    @property
    def indices(self) -> Sequence[int | None]:
        return [None] if self.tasks is None else self.tasks


@dataclass
class Submission:
    number: int
    backend: str
    host: str
    time: float
    queued: list[Queued]
    slurm_cluster: str | None = None
    controller: str | None = None  # Tells two clusters of one name apart.
    user: int = field(default_factory=os.getuid)
    submitter: str | None = None  # The process on `host` that hands the jobs over; empty once it has given up.
    trial: str | None = None  # The folder of the run that must succeed before these jobs start.
    files: str = ""  # If it changed the run: its folder in `attempts`, relative to the run's.

    @property
    def unanswered(self) -> list[Queued]:
        return [queued for queued in self.queued if not (queued.id or queued.abandoned)]


class Run:
    def __init__(self, path: Path, record: RunRecord) -> None:
        self.path, self.record, self._first = path, record, record
        self.changes: dict[str, Change] = {"": Change(record.jobs, record.code)}  # By folder, oldest first.

    @property
    def id(self) -> str:
        return self.record.run

    @classmethod
    def open(cls, path: Path) -> "Run":
        run = cls(path.resolve(), _with_jobs(RunRecord, path / RECORD))
        if os.path.isdir(path / ATTEMPTS):
            run.submissions()
        return run

    def save(self, mode: int) -> None:
        write_record(self.path / RECORD, asdict(self._first), mode)

    def take_changes(self, folders: Sequence[str]) -> None:
        """`record` then has the jobs of each change after those of the first attempt, and the code of the last."""
        later = {folder: _with_jobs(Change, self.path / folder / CHANGE) for folder in folders}
        self.changes = {"": self.changes[""], **later}
        changes = list(self.changes.values())
        self.record = replace(self._first, jobs=[job for each in changes for job in each.jobs], code=changes[-1].code)

    @property
    def files(self) -> Path:
        """The folder of the recipe and the scripts that the next attempt starts from."""
        return self.path / next(reversed(self.changes))

    def files_of(self, job: JobRecord) -> Path:
        return (self.path / job.script).parent

    def code_of(self, job: JobRecord) -> dict[str, Any] | None:
        return self.changes.get(os.path.dirname(job.script), self.changes[""]).code

    def job_folder(self, job: int, task: int | None) -> Path:
        record = self.record.jobs[job]
        step = self.path / "steps" / record.step if record.step else self.path
        return step if task is None else step / str(record.points[task] if record.points else task)

    def submissions(self) -> list[Submission]:
        folder = self.path / "submissions"
        names = os.listdir(folder) if os.path.isdir(folder) else []
        numbers = sorted(int(match[1]) for name in names if (match := re.fullmatch(r"(\d+)\.json", name)))
        records = {path: read_record(path) for path in (folder / f"{number}.json" for number in numbers)}
        self.take_changes([str(data["files"]) for data in records.values() if data.get("files")])
        return [self._submission(path, data) for path, data in records.items()]

    def _submission(self, path: Path, data: dict[str, Any]) -> Submission:
        try:
            queued = [_typed(Queued, entry) for entry in data["queued"]]
            for entry in queued:
                self.job_folder(entry.job, max(entry.tasks) if entry.tasks else None)
            user = data["user"] if "user" in data else path.stat().st_uid
            return _typed(Submission, {**data, "queued": queued, "user": user})
        except (LookupError, TypeError) as problem:
            raise damaged_record(path, f"an entry is missing or wrong ({problem})") from None

    def claim(self, submission: Submission) -> bool:
        """Record a submission before it is made. Of two processes that try the same number, one is told no."""
        path = self._submission_path(submission)
        path.parent.mkdir(exist_ok=True)
        draft = path.with_name(f".{path.name}.{os.urandom(4).hex()}")
        write_record(draft, asdict(submission))
        try:
            os.link(draft, path)
        except FileExistsError:
            return draft.stat().st_nlink > 1  # NFS may repeat a link whose reply was lost.
        except OSError:  # A file system without hard links.
            try:
                path.touch(exist_ok=False)
            except FileExistsError:
                return False
            self.update(submission)
        finally:
            draft.unlink()
        return True

    def update(self, submission: Submission) -> None:
        write_record(self._submission_path(submission), asdict(submission))

    def withdraw(self, submission: Submission) -> None:
        self._submission_path(submission).unlink()

    def endings(self, submission: Submission) -> dict[str, list[Any]]:
        """How Slurm said each job ended, kept for when it has forgotten: state, exit code and restarts by job id."""
        try:
            endings = read_record(self._submission_path(submission, ".ended"))["jobs"]
            return {job: ending for job, ending in endings.items() if len(ending) == 3 and isinstance(ending[0], str)}
        except (Refusal, KeyError, TypeError, AttributeError):
            return {}

    def save_endings(self, submission: Submission, endings: dict[str, list[Any]]) -> None:
        write_record(self._submission_path(submission, ".ended"), {"jobs": endings})

    def _submission_path(self, submission: Submission, kind: str = "") -> Path:
        return self.path / "submissions" / f"{submission.number}{kind}.json"


def _with_jobs(kind: type[T], path: Path) -> T:
    data = read_record(path)
    try:
        return _typed(kind, {**data, "jobs": [_typed(JobRecord, job) for job in data["jobs"]]})
    except (KeyError, TypeError) as problem:
        raise damaged_record(path, f"an entry is missing or wrong ({problem})") from None


def _typed(kind: type[T], data: dict[str, Any]) -> T:
    """Entries that a later version of the same format adds are passed over."""
    values = {}
    for each in fields(kind):  # type: ignore[arg-type]
        if each.name in data:
            expected: Any = (int, float) if each.type is float else getattr(each.type, "__origin__", each.type)
            options = [getattr(arg, "__origin__", arg) for arg in getattr(expected, "__args__", ())]
            if not isinstance(data[each.name], tuple(options) or expected):
                raise TypeError(each.name)
            values[each.name] = data[each.name]
    return kind(**values)


def write_record(path: Path, data: dict[str, Any], mode: int = 0o666) -> None:
    write_atomically(path, json.dumps({"format": RUN_FORMAT, **data}, indent=1) + "\n", mode)


def read_record(path: Path) -> dict[str, Any]:
    try:
        data = json.loads(path.read_bytes())
    except PermissionError:
        fix = "ask the run's owner to let you read it"
        raise refusal("unreadable-file", Place(str(path)), "you may not read this record of a run", fix) from None
    except OSError as problem:
        raise damaged_record(path, f"it cannot be read: {problem.strerror}") from None
    except (ValueError, RecursionError):
        raise damaged_record(path, "it is not JSON") from None
    if not isinstance(data, dict) or not isinstance(data.get("format"), int):
        raise damaged_record(path, "it has no format version")
    if data["format"] > RUN_FORMAT:
        message = f"the run has format {data['format']}, and this hpcjobs reads up to {RUN_FORMAT}"
        raise refusal("newer-format", Place(str(path)), message, "upgrade hpcjobs")
    return data


def damaged_record(path: Path, cause: str) -> Refusal:
    fix = "restore the file, or remove the run's folder once you have what you need from it"
    return refusal("damaged-run", Place(str(path)), f"the run's record is damaged: {cause}", fix)
