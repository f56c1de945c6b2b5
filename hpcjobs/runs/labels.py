"""What tells one run from the next: the values that were given with `--set`, and the user's note."""

import os
from pathlib import Path
from typing import NamedTuple

from hpcjobs.core.findings import Finding, Place, Refusal, warning
from hpcjobs.core.permissions import widest_mode
from hpcjobs.runs.folder import LABELS, Run, read_record, write_record


class Labels(NamedTuple):
    overrides: dict[str, str]  # By dotted key, with secrets hidden.
    note: str | None


def write_labels(folder: Path, labels: Labels) -> None:
    """Apart from the run's record, which more people may read than the recipe."""
    write_record(folder / LABELS, labels._asdict(), widest_mode([folder / "recipe.yaml"], folder) & 0o666)


def read_labels(folder: Path, problems: list[Finding] | None = None) -> Labels:
    """Empty for a run that has none, for a reader who may not see them, and where they are damaged."""
    path = folder / LABELS
    try:
        data = read_record(path)
        return Labels({key: str(value) for key, value in data["overrides"].items()}, str(data["note"] or "") or None)
    except (Refusal, KeyError, AttributeError):
        if problems is not None and os.access(path, os.R_OK):
            message = "this record is damaged, so the run's note and what was `--set` may be missing"
            problems.append(warning("damaged-run", Place(str(path)), message, "restore the file, or remove it"))
        return Labels({}, None)


def latest_labels(run: Run, problems: list[Finding]) -> Labels:
    """The note is the whole run's. What was set adds up from one attempt to the next."""
    first = read_labels(run.path, problems)
    return first if run.files == run.path else first._replace(overrides=read_labels(run.files, problems).overrides)
