"""Calling Slurm's commands: sbatch, squeue and scancel."""

import contextlib
import os
import re
import subprocess
from collections import Counter
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import NamedTuple

from hpcjobs.slurm.environment import config_text, setting, without_leaks

_QUERY_SECONDS = 60
_ESTIMATE_SECONDS = 15
# sbatch retries by itself for about two minutes when the controller is busy.
SUBMIT_SECONDS = 300
_REPLY = r"(?m)^[ \t]*(?:Submitted batch job )?(\d+)(?:(?:;| on cluster )(\S+))?[ \t]*$"
_LOST_REPLY = (
    r"timed out|zero bytes|connection reset|broken pipe|unexpected message|(send|receive) failure|communication"
    r"|named no job id|ended with status|^$"
)
_NO_ANSWER = r"cannot run|timed out|Unable to contact|configuration (source|file)|gave no estimate"

# REVOKED is not among them: such a job runs on another cluster of a federation.
ENDED = frozenset("COMPLETED FAILED CANCELLED TIMEOUT OUT_OF_MEMORY BOOT_FAIL DEADLINE NODE_FAIL PREEMPTED".split())

_SEPARATOR = "\x1f"  # Names and paths may hold any printable character.
_ROW = re.compile(_SEPARATOR.join([r"(\d[\w+]*)", r"([A-Z_]+)", r"(\d+)(?::(\d+))?", r"(\d+)", *["(.*)"] * 5]))


class SlurmError(Exception):
    """A Slurm command failed; the message is what it said."""

    @property
    def last_line(self) -> str:
        return str(self).strip().rpartition("\n")[2]


class Accepted(NamedTuple):
    job_id: str
    cluster: str | None  # The one that took the job, where it named any.
    remarks: str  # What the site had to say.


def may_have_been_done(problem: SlurmError) -> bool:
    """The controller does not undo a request whose reply is lost, so only a plain refusal shows that it had none."""
    return re.search(_LOST_REPLY, str(problem), re.IGNORECASE) is not None


def is_unanswered(problem: SlurmError) -> bool:
    """As against a refusal."""
    return re.search(_NO_ANSWER, str(problem)) is not None


def on_cluster(clusters: str | None) -> list[str]:
    return [f"--clusters={clusters}"] if clusters else []


def call(
    *command: str,
    stdin: str = "",
    timeout: float = _QUERY_SECONDS,
    cwd: Path | None = None,
    check: bool = True,
    in_epoch_time: bool = False,
) -> "subprocess.CompletedProcess[str]":
    environ = without_leaks(os.environ)
    if command[0] != "sbatch":
        environ["SLURM_BITSTR_LEN"] = "0"  # Array ranges are otherwise cut at 64 bytes.
    if command[0] == "sacct" or in_epoch_time:
        environ["SLURM_TIME_FORMAT"] = "%s"
    try:
        result = subprocess.run(
            command, input=stdin, capture_output=True, errors="replace", env=environ, timeout=timeout, cwd=cwd
        )
    except subprocess.TimeoutExpired:
        raise SlurmError(f"{command[0]} timed out after {timeout:.3g} s") from None
    except OSError as problem:
        raise SlurmError(f"cannot run {command[0]}: {problem.strerror}") from None
    if check and result.returncode:
        raise _failure(result)
    return result


def _failure(result: "subprocess.CompletedProcess[str]") -> SlurmError:
    """Some sites print sbatch's refusal on standard output, after a banner and a line for each check that passed."""
    printed = result.stdout.splitlines() if result.args[0] == "sbatch" else []
    lines = [line.strip() for line in printed if re.search(r"\w", line) and not re.search(r"\.\.\. ?OK\s*$", line)]
    said = "\n".join([*lines, result.stderr.strip()]).strip()
    was_killed = result.returncode < 0 or 128 < result.returncode < 160  # The second from a wrapper's shell.
    if was_killed or not said:
        said = f"{result.args[0]} ended with status {result.returncode}\n{said}".strip()
    return SlurmError(said)


def sbatch(options: Sequence[str], script: Path, arguments: Sequence[str], cwd: Path) -> Accepted:
    command = ("sbatch", "--parsable", *options, str(script), *arguments)
    result = call(*command, timeout=SUBMIT_SECONDS, cwd=cwd, check=False)
    if replies := re.findall(_REPLY, result.stdout):
        job_id, cluster = replies[-1]
        return Accepted(job_id, cluster or None, result.stderr.strip())
    raise _failure(result) if result.returncode else SlurmError(f"sbatch named no job id: {_failure(result)}")


class Start(NamedTuple):
    time: int  # In seconds since 1970.
    nodes: str  # A host list.
    partition: str


def estimated_start(script: str, timeout: float = _ESTIMATE_SECONDS) -> Start:
    """For a list of partitions, Slurm tells only of the first that could ever run the job."""
    said = call("sbatch", "--test-only", stdin=script, timeout=timeout, in_epoch_time=True).stderr
    if not (found := re.search(r"to start at (\d+) (?:.* on nodes (\S+) in partition (\S+))?", said)):
        raise SlurmError("sbatch gave no estimate")
    return Start(int(found[1]), found[2] or "", found[3] or "")


def expected_start(script: str) -> int | None:
    """None if Slurm would refuse the job, or does not say."""
    try:
        return estimated_start(script).time
    except SlurmError:
        return None


_FIELDS = ("JobArrayID", "State", "exit_code", "RestartCnt", "Reason", "Name", "STDOUT", "Command", "NodeList")


class SlurmJob(NamedTuple):
    id: str  # An array's task is `123_4`.
    state: str
    exit_code: int | None
    restarts: int = 0
    reason: str = ""
    name: str = ""
    log: str = ""
    command: str = ""
    cluster: str | None = None  # Where several were asked.
    node_list: str = ""


class Listing(NamedTuple):
    jobs: list[SlurmJob]
    unreadable: str | None  # The first line that made no sense. A job that is not in `jobs` may have stood there.


def queued_jobs(clusters: str | None, user: int) -> Listing:
    """The user's jobs that the controller remembers."""
    return _squeue(clusters, "-u", str(user))


def jobs_with_id(clusters: str | None, job_id: str) -> Listing | None:
    """Anyone's; None if the controller says that it has no such job."""
    try:
        return _squeue(clusters, "-j", job_id)
    except SlurmError as problem:
        errors = [line for line in str(problem).splitlines() if "error" in line]
        if errors and all("Invalid job id specified" in line for line in errors):
            return None
        raise


def _squeue(clusters: str | None, *selection: str) -> Listing:
    # --all, or jobs in hidden partitions would seem to have gone.
    layout = f":{_SEPARATOR},".join(_FIELDS) + ":"
    output = call("squeue", *on_cluster(clusters), "-r", "--all", "-t", "all", *selection, "-O", layout).stdout
    jobs, cluster, has_heading, strays = [], None, False, []
    for line in output.split("\n"):
        if row := _ROW.fullmatch(line):
            jobs.append(_job(row, cluster))
        elif line.startswith("CLUSTER: "):
            cluster = line.removeprefix("CLUSTER: ").strip()
        elif line.startswith(f"JOBID{_SEPARATOR}"):
            has_heading = True
        elif has_heading and line.strip():  # A site's banner comes before the heading.
            strays.append(line)
    # The heading is what tells an empty queue from an empty answer.
    return Listing(jobs, next(iter(strays), None) if has_heading else output.strip().partition("\n")[0])


def _job(row: re.Match[str], cluster: str | None) -> SlurmJob:
    job_id, state, code, signal, restarts, reason, name, log, command, nodes = row.groups()
    # `3:0` since Slurm 23.02, and a wait status before.
    status = (int(code), int(signal)) if signal else (int(code) >> 8 & 0xFF, int(code) & 0x7F)
    reason = "" if reason == "None" else reason
    return SlurmJob(job_id, state, exit_code(state, *status), int(restarts), reason, name, log, command, cluster, nodes)


def exit_code(state: str, code: int, signal: int) -> int | None:
    """As a shell would report it. A job that Slurm ended may show 0, which says nothing."""
    if state not in ENDED:
        return None
    return code or (128 + signal if 0 < signal < 65 else 0 if state == "COMPLETED" else None)


def pending_jobs(fields: Sequence[str], timeout: float = _QUERY_SECONDS) -> Counter[tuple[str, ...]]:
    """Everyone's, as the values of these fields of `squeue -O`. An array is one row."""
    layout = f":{_SEPARATOR},".join(fields) + ":"
    listed = call("squeue", "--all", "--noheader", "-t", "pending", "-O", layout, timeout=timeout)
    lines = Counter(listed.stdout.split("\n"))
    rows = {tuple(line.split(_SEPARATOR)): count for line, count in lines.items()}
    return Counter({row: count for row, count in rows.items() if len(row) == len(fields)})


def controller_here() -> str | None:
    """Its host and state folder, which tell two clusters of one name apart. Slurm is asked only if no file tells."""
    config = config_text()
    if config is None:
        with contextlib.suppress(SlurmError):
            config = call("scontrol", "show", "config").stdout
    host, state = (setting(config or "", name) for name in ("SlurmctldHost|ControlMachine", "StateSaveLocation"))
    return f"{host}:{state or '/var/spool'}" if host else None


def shows_jobs_of_others(clusters: str | None) -> bool:
    """With `PrivateData=jobs`, the controller denies that another user's job exists."""
    private = setting(call("scontrol", *on_cluster(clusters), "show", "config").stdout, "PrivateData")
    return private is not None and "jobs" not in private


def cancel_jobs(ids: Collection[str], clusters: str | None) -> None:
    # Some versions report a failure, and still exit with 0.
    if "error" in (said := call("scancel", *on_cluster(clusters), *sorted(ids)).stderr):
        raise SlurmError(said.strip())
