"""Copying a run's results and logs into a folder."""

import os
from pathlib import Path
from typing import Any, NamedTuple

from hpcjobs.api.runs import RunName, polled
from hpcjobs.core.findings import Finding, Place, refusal
from hpcjobs.remote.download import Downloaded, download, folder_for
from hpcjobs.remote.files import Offer
from hpcjobs.remote.results import Results


class Pulled(NamedTuple):
    run: str
    dir: Path
    fetched: list[str]  # The files that were new or had changed, as paths in `dir`.
    bytes: int  # How much of them had to be fetched.
    left_out: dict[str, int]  # The large checkpoints, with their sizes.
    findings: list[Finding]

    def as_json(self) -> dict[str, Any]:
        left_out = [{"path": name, "bytes": size} for name, size in self.left_out.items()]
        findings = [finding.as_json() for finding in self.findings]
        return {**self._asdict(), "dir": str(self.dir), "left_out": left_out, "findings": findings}


def pull(run: RunName = None, folder: str | os.PathLike[str] | None = None, *, checkpoints: bool = False) -> Pulled:
    """Copy what is new into `folder`, by default one with the run's id as its name. No file of yours is replaced."""
    return pull_here(results_of(run, checkpoints), folder, shows_progress=False)


def results_of(run: RunName, checkpoints: bool) -> Results:
    status, findings = polled(run)
    results = Results(status, checkpoints)
    results.findings[:0] = (each._replace(severity="warning") for each in findings)
    return results


def pull_here(results: Results, folder: str | os.PathLike[str] | None, shows_progress: bool) -> Pulled:
    target = folder_for(results.run.id, folder)
    if target.resolve().is_relative_to(results.run.path):
        message = "this is the run's own folder, or lies in it"
        raise refusal("would-overwrite", Place(str(target)), message, "give -o another folder")
    done = download(Offer(results.paths).ask, results.run.id, results.files, target, shows_progress)
    return pulled(results, target, done)


def pulled(results: Results, folder: Path, done: Downloaded) -> Pulled:
    findings = [*results.findings, *done.findings]
    return Pulled(results.run.id, folder, sorted(done.fetched), done.bytes, results.left_out, findings)
