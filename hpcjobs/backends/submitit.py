"""submitit's executor queues a small function, which then replaces itself with the script.

The script is thus the batch process, as under sbatch: it gets the signals, and its exit status is the job's.
"""

import hashlib
import logging
import os
import shlex
import signal
import sys
from pathlib import Path

from hpcjobs.backends.sbatch import SlurmBackend, SubmitRequest
from hpcjobs.core.findings import Place, refusal
from hpcjobs.slurm.client import Accepted, SlurmError, sbatch

# submitit always asks for a signal, and its own would kill the job's steps 90 s early. This one does nothing.
_HARMLESS_SIGNAL = "B:CONT@60"


def become_script(script: str, arguments: list[str]) -> None:
    """Runs on the job's first node. Queued jobs name this function, so it keeps its name and arguments."""
    for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored_by_python, signal.SIG_DFL)
    environ = {name: value for name, value in os.environ.items() if not name.startswith("SUBMITIT_")}
    sys.stdout.flush()
    os.execvpe("bash", ["bash", script, *arguments], environ)


class SubmititBackend(SlurmBackend):
    def queue(self, request: SubmitRequest) -> Accepted:
        return _submit(request)


BACKEND = SubmititBackend()


def _submit(request: SubmitRequest) -> Accepted:
    import submitit

    accepted: list[Accepted] = []

    class Executor(submitit.SlurmExecutor):
        def _make_submission_command(self, submission_file_path: Path) -> list[str]:
            """submitit would drop the cluster from sbatch's reply, and a refusal that comes on standard output."""
            accepted.append(sbatch([], submission_file_path, [], request.submit_dir))
            return ["echo", f"Submitted batch job {accepted[0].job_id}"]

    if "%" in str(request.scratch):
        fix = "set `runs_dir` in your config to another folder, or use `--backend sbatch`"
        raise refusal("bad-value", Place(str(request.run_dir)), "submitit takes a % in a path for a job id", fix)
    call = (str(request.script), request.arguments)
    # One script may be queued several times, with other points to pack.
    spare = request.scratch / f"call-{hashlib.sha256(repr(call).encode()).hexdigest()[:16]}.pkl"
    logging.getLogger("submitit").setLevel(logging.CRITICAL)
    try:
        executor = Executor(request.scratch, python=_python(spare))
    except RuntimeError:
        raise SlurmError("cannot run srun: submitit does not find it") from None
    # submitit always names a number of nodes, so a job that leaves it to Slurm gets the widest range.
    any_nodes = f"1-{request.header.get('ntasks') or str(request.header.get('gpus', 1)).rpartition(':')[2]}"
    options = {"signal": _HARMLESS_SIGNAL, "nodes": any_nodes, **request.header, **request.overrides}
    executor.update_parameters(
        # None removes submitit's default, so that the job asks for exactly what the header says.
        **dict.fromkeys(("job_name", "time", "wckey")),
        use_srun=False,
        stderr_to_stdout=True,
        additional_parameters={_parameter(name): _escaped(value) for name, value in options.items()},
    )
    # submitit's script repeats the header.
    request.scratch.mkdir(request.script.stat().st_mode & 0o777 | 0o700, parents=True, exist_ok=True)
    submitit.helpers.DelayedSubmission(become_script, *call).dump(spare)
    try:
        executor.submit(become_script, *call)
    except OSError:
        if not accepted:  # Otherwise only submitit's own files are missing, and the job does without them.
            raise
    return accepted[0]


def _python(spare: Path) -> str:
    """The shell that starts submitit's Python.

    submitit names the job's pickle only once sbatch has answered. A job whose answer was lost finds none, and nor
    do the tasks of an array, so the job links a spare one under the name that it needs.
    """
    job_id = "${SLURM_ARRAY_JOB_ID:-$SLURM_JOB_ID}${SLURM_ARRAY_JOB_ID:+_$SLURM_ARRAY_TASK_ID}"
    link = f'ln -s {spare.name} {shlex.quote(str(spare.parent))}/"{job_id}_submitted.pkl" 2>/dev/null'
    return f"{link}; exec {shlex.quote(sys.executable)}"


def _parameter(option: str) -> str:
    """The key under which submitit keeps its own value for this option, which ours must replace."""
    return option if option == "open-mode" else option.replace("-", "_")


def _escaped(value: str | bool) -> str | bool:
    """submitit quotes for a shell, but sbatch takes a backslash as an escape even between single quotes."""
    return value.replace("\\", "\\\\") if isinstance(value, str) else value
