"""An interactive shell in place of a recipe's command."""

import contextlib
import os
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from hpcjobs.core.files import write_atomically
from hpcjobs.core.findings import Place, refusal
from hpcjobs.planning.inputs import Inputs
from hpcjobs.planning.job import Job, plan_job
from hpcjobs.planning.plan import Plan
from hpcjobs.render.node_files import BOOKKEEPING_NAME, ZIP_NAME, bookkeeping, node_zip
from hpcjobs.render.script import render_script
from hpcjobs.runs.folder import EXIT_STATUS, GPU_USE, STARTED
from hpcjobs.runs.store import index_folder
from hpcjobs.runs.tasks import read_status_files
from hpcjobs.slurm.client import on_cluster
from hpcjobs.slurm.environment import without_leaks
from hpcjobs.slurm.options import as_arguments

_BATCH_ONLY = "array error export export-file input no-requeue open-mode output propagate requeue signal".split()


def plan_shell(inputs: Inputs, is_terminal: bool) -> Plan:
    recipe = inputs.loaded.recipe
    # ~/.bashrc might activate another environment over the recipe's.
    changed = replace(
        recipe,
        run=("env", f"PS1=({recipe.name}) \\h:\\w\\$$ ", "bash", "--norc"),
        workload=None,
        args=(),
        processes=None,
        launcher="node",
        launcher_args={},
        output=None,
        mail=None,
        requeue=None,
        stall=None,
        snapshot=None,
        ignore=(*recipe.ignore, "idle-nodes"),
        sbatch={name: values for name, values in recipe.sbatch.items() if name not in _BATCH_ONLY},
        srun={"nodes": ("1",), "ntasks": ("1",), "overlap": (), "pty": (str(is_terminal),)},
    )
    job = plan_job(changed, inputs.cluster, inputs.build_of(recipe))
    # The script itself runs on the first node. Only Pyxis needs another srun to get into its container.
    is_pyxis = job.container is not None and job.container.runtime == "pyxis"
    return Plan((job if is_pyxis else job._replace(launch=job.launch._replace(launcher="none")),))


class Allocation(NamedTuple):
    """The salloc that waits for the resources and runs the shell on the first node."""

    command: list[str]
    folder: Path
    clusters: str | None

    def start(self, variables: dict[str, str], **options: Any) -> "subprocess.Popen[bytes]":
        try:
            return subprocess.Popen(self.command, env=without_leaks(os.environ) | variables, **options)
        except OSError as problem:
            message, fix = f"cannot run salloc: {problem.strerror}", "run `hpcjobs shell` on a login node"
            raise refusal("no-slurm", Place("salloc"), message, fix) from None

    def run(self) -> int:
        """On this process's own input and output."""
        with self.start({}) as process:
            return process.wait()

    def on_first_node(self) -> list[str] | None:
        """What runs a program beside the shell. None until the job has started."""
        if (job_id := read_status_files(self.folder).job_id) is None:
            return None
        step = "--overlap --nodes=1 --ntasks=1 --relative=0 --mpi=none --unbuffered --quiet --job-name=forward".split()
        return ["srun", f"--jobid={job_id}", *on_cluster(self.clusters), *step]


@contextlib.contextmanager
def allocation_for(job: Job, runs_dir: Path | None, is_terminal: bool) -> Iterator[Allocation]:
    parent = runs_dir or index_folder()
    parent.mkdir(parents=True, exist_ok=True)
    folder = Path(tempfile.mkdtemp(prefix="shell-", dir=parent))
    try:
        write_atomically(folder / "shell.sh", render_script(job))
        write_atomically(folder / ZIP_NAME, node_zip())
        write_atomically(folder / BOOKKEEPING_NAME, bookkeeping())
        options = as_arguments({name: value for name, value in job.directives.items() if name not in _BATCH_ONLY})
        # This step leaves the resources free for others.
        step = ["srun", "--interactive", "--preserve-env", *["--pty"] * is_terminal]
        command = ["salloc", *options, *step, "bash", str(folder / "shell.sh"), f"--run-dir={folder}"]
        yield Allocation(command, folder, str(job.directives.get("clusters", "")) or None)
    finally:
        # What the user left in $HPCJOBS_RUN_DIR stays.
        if set(os.listdir(folder)) <= {"shell.sh", ZIP_NAME, BOOKKEEPING_NAME, EXIT_STATUS, STARTED, GPU_USE}:
            shutil.rmtree(folder)
