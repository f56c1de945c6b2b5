"""An attempt with another recipe or other code.

All its files are made in a folder of their own, which counts only once a submission names it. The few that must lie
elsewhere are moved there after that submission is claimed, and moved back if it is withdrawn.
"""

import contextlib
import itertools
import os
import re
import shutil
from collections.abc import Iterator
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from hpcjobs.backends import Report
from hpcjobs.core.files import write_atomically
from hpcjobs.core.findings import Place, refusal
from hpcjobs.lifecycle.code import renewal, source_of, workdir_of
from hpcjobs.lifecycle.dispatch import Move, Staged
from hpcjobs.lifecycle.snapshot import take_snapshot
from hpcjobs.lifecycle.stored import Origin, labels_of, read_origin
from hpcjobs.lifecycle.submit import job_record, node_files, record_mode, write_files
from hpcjobs.planning.inputs import Inputs
from hpcjobs.planning.logs import make_log_folders
from hpcjobs.planning.plan import Plan
from hpcjobs.render.script import render_scripts
from hpcjobs.runs.folder import ATTEMPTS, CHANGE, CODE, MANIFEST, Change, JobRecord, Run, write_record
from hpcjobs.runs.labels import Labels

_FRESH, _REPLACED = "fresh", "replaced"


@contextlib.contextmanager
def staged(run: Run, number: int, inputs: Inputs, plan: Plan, is_renewed: bool, report: Report) -> Iterator[Staged]:
    """`run` has the change within this block. With `is_renewed`, it includes the source's present code."""
    scripts, origin, earlier = render_scripts(plan), read_origin(run), list(run.changes)[1:]
    make_log_folders(plan, os.environ, beyond_this_folder=True)
    folder = _new_folder(run, number)
    name = str(folder.relative_to(run.path))
    try:
        (folder / _FRESH).mkdir()
        write_files(inputs, plan, scripts, origin, folder, _labels(inputs, origin))
        records = (job_record(script, f"{name}/{file}") for script, file in zip(plan.scripts, scripts, strict=True))
        jobs = [_with_its_logs(job, run, folder) for job in records]
        code, moves = run.record.code, list[Move]()
        if is_renewed or not run.record.has_snapshot:
            code = take_snapshot(plan.jobs, run.path, report, f"{name}/{_FRESH}")
            moves += _code_moves(run, code, folder, report) if run.record.has_snapshot else []
        moves += _node_file_moves(run, folder)
        write_record(folder / CHANGE, asdict(Change(jobs, code)), record_mode(plan, folder))
        run.take_changes([*earlier, name])
        yield Staged(name, moves)
    finally:
        is_kept = any(submission.files == name for submission in run.submissions())
        shutil.rmtree(folder / _FRESH if is_kept else folder, ignore_errors=True)
        with contextlib.suppress(OSError):
            folder.parent.rmdir()


def _new_folder(run: Run, number: int) -> Path:
    """It has the attempt's number, unless another command has taken that."""
    for suffix in itertools.chain([""], (f".{count}" for count in itertools.count(2))):
        with contextlib.suppress(FileExistsError):
            (folder := run.path / ATTEMPTS / f"{number}{suffix}").mkdir(parents=True)
            break
    return folder


def _labels(inputs: Inputs, origin: Origin) -> Labels:
    """A sweep that is set here has only been written out as rows: its points are the same."""
    overrides = labels_of(inputs, origin, None).overrides
    return Labels(
        {key: text for key, text in overrides.items() if not re.fullmatch(r"(steps\.[^.]+\.)?sweep", key)}, None
    )


def _with_its_logs(job: JobRecord, run: Run, folder: Path) -> JobRecord:
    """A point's log is named by its place in an array. If the arrays are others now, their logs get new names."""
    if job.pack or not job.log.startswith("logs/"):
        return job
    alike = (each for each in run.record.jobs if (each.step, each.points) == (job.step, job.points) and not each.pack)
    log = next((each.log for each in alike if each.log.startswith("logs/")), None)
    (run.path / "logs").mkdir(exist_ok=True)
    return replace(job, log=log or job.log.replace("-%a", f".attempt-{folder.name}-%a"))


def _code_moves(run: Run, code: dict[str, Any], folder: Path, report: Report) -> list[Move]:
    fresh = folder / _FRESH
    if (Path(code["source"]), workdir_of(fresh)) != (source_of(run), workdir_of(run.path)):
        message = f"the snapshot is of {source_of(run)}, and a new one would be of {code['source']}"
        fix = f"make a new run with `hpcjobs rerun {run.id} --code current`"
        raise refusal("cannot-change", Place("--code"), message, fix)
    moves = renewal(run, fresh / CODE, folder / _REPLACED / CODE, report)
    # It goes last, so that a renewal that was cut short can be repeated.
    return [*moves, Move(fresh / MANIFEST, folder / MANIFEST)]


def outdated_node_files(run: Run) -> dict[str, bytes]:
    """Another version of hpcjobs made the run. Today's scripts need today's files beside them."""
    found = node_files().items()
    return {
        name: data for name, data in found if not (run.path / name).exists() or (run.path / name).read_bytes() != data
    }


def _node_file_moves(run: Run, folder: Path) -> Iterator[Move]:
    for name, data in outdated_node_files(run).items():
        write_atomically(folder / _FRESH / name, data)
        if (run.path / name).exists():
            yield Move(run.path / name, folder / _REPLACED / name)
        yield Move(folder / _FRESH / name, run.path / name)
