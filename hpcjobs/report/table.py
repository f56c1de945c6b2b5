"""A row for each job, with its swept values, outcome, metrics and usage, and tables that fit a screen."""

import contextlib
import json
import math
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from hpcjobs.core.findings import Finding, Place, Refusal, refusal, suggest
from hpcjobs.report.records import read_metrics_json
from hpcjobs.report.result_files import METRICS, result_files
from hpcjobs.report.results import joined_results
from hpcjobs.report.usage import usage_of
from hpcjobs.runs.folder import POINT, read_record
from hpcjobs.runs.labels import read_labels
from hpcjobs.runs.status import JobStatus, RunStatus
from hpcjobs.slurm.accounting import Usage

_PLACE, _OUTCOME = ("job", "step", "point"), ("state", "exit_code", "seconds")
_USED = ("cpu_percent", "memory_mb", "memory_asked_mb")
OWN_COLUMNS = (*_PLACE, *_OUTCOME, *_USED)
GPU_COLUMNS = ("gpu_percent", "gpu_memory_mb")


class Row(NamedTuple):
    job: JobStatus
    values: dict[str, Any]
    metrics: dict[str, Any]
    usage: Usage
    settings: Mapping[str, str] = {}  # Those that are not swept, with secrets hidden.
    is_compared: bool = False  # With the jobs of other runs.
    note: str | None = None
    value_columns: Collection[str] = ()  # Those of all rows of its step.

    @property
    def label(self) -> str:
        swept = ", ".join(f"{key.removeprefix('args.')}={as_text(value)}" for key, value in self.values.items())
        if self.is_compared:  # Two runs may have the same settings.
            return f"{self.job.task.run.id.partition('-')[2]} {swept}".rstrip()
        return swept or self.job.task.job.step or self.job.task.id or self.job.task.run.record.name

    @property
    def arguments(self) -> dict[str, str]:
        return {key: text for key, text in self.settings.items() if key.partition(".")[0] == "args"}

    @property
    def used(self) -> dict[str, float | None]:
        usage = self.usage
        is_timed = usage.cpu_seconds and usage.cpus and usage.seconds
        share = min((usage.cpu_seconds or 0) / ((usage.cpus or 1) * (usage.seconds or 1)), 1)
        return {
            "cpu_percent": round(100 * share, 1) if is_timed else None,
            "memory_mb": _megabytes(usage.memory_used),
            "memory_asked_mb": _megabytes(usage.memory_asked),
            "gpu_percent": None if usage.gpu_percent is None else round(usage.gpu_percent, 1),
            "gpu_memory_mb": _megabytes(usage.gpu_memory_used),
        }

    @property
    def cells(self) -> dict[str, Any]:
        job, seconds = self.job, self.usage.seconds
        place = {"job": job.task.id, "step": job.task.job.step or None, "point": job.task.point}
        outcome = {"state": job.state, "exit_code": job.exit_code, "seconds": seconds and round(seconds, 1)}
        run = {"run": job.task.run.id, "note": self.note} if self.is_compared else {}
        taken = {*OWN_COLUMNS, *GPU_COLUMNS, *self.values, *self.value_columns, *run}
        metrics = {f"metrics.{key}" if key in taken else key: value for key, value in scalars(self.metrics)}
        return {**run, **place, **self.values, **outcome, **metrics, **self.used}


def _megabytes(size: int | None) -> int | None:
    return None if size is None else round(size / 1024**2)


def as_text(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def as_number(value: object) -> float | None:
    """Swept values are text, and still sort and plot as numbers where they are."""
    try:
        number = float(value) if isinstance(value, str | int | float) and not isinstance(value, bool) else math.nan
    except (ValueError, OverflowError):
        return None
    return number if math.isfinite(number) else None


def scalars(metrics: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in metrics.items():
        if isinstance(value, dict):
            yield from scalars(value, f"{prefix}{key}.")
        elif not isinstance(value, list) and prefix + key != "format":
            yield prefix + key, value


def read_rows(statuses: list[RunStatus], problems: list[Finding]) -> list[Row]:
    jobs = [job for status in statuses for job in status.jobs]
    usages = {job.task.folder: usage for job, usage in zip(jobs, usage_of(jobs), strict=True)}
    return [row for status in statuses for row in _rows_of(status, usages, problems)]


def _rows_of(status: RunStatus, usages: dict[Path, Usage], problems: list[Finding]) -> list[Row]:
    rows, files, note = [], result_files(status, problems), read_labels(status.run.path, problems).note
    for job in status.jobs:
        values = {}
        with contextlib.suppress(Refusal, KeyError, TypeError, ValueError):
            values = dict(read_record(job.task.folder / POINT)["values"]) if job.task.job.points else {}
        metrics = _metrics(job.task.folder, files.get(job.task.folder, []), problems)
        rows.append(Row(job, values, metrics, usages[job.task.folder], note=note))
    steps = list(dict.fromkeys(job.step for job in status.run.record.jobs))
    return sorted(rows, key=lambda row: (steps.index(row.job.task.job.step), row.job.task.point or 0))


def _metrics(folder: Path, files: list[Path], problems: list[Finding]) -> dict[str, Any]:
    usual = folder / METRICS
    named = joined_results(files, problems) if files else {}
    return named if usual in files else named | read_metrics_json(usual, problems)


def known_column(name: str, columns: list[str], option: str) -> str:
    found = next((each for each in (name, f"args.{name}", f"env.{name}") if each in columns), None)
    if found is None and name not in (*OWN_COLUMNS, *GPU_COLUMNS):
        raise refusal("unknown-column", Place(option), f"the report has no column `{name}`", suggest(name, columns))
    return found or name


def sorted_rows(rows: list[Row], column: str, descending: bool) -> list[Row]:
    """Numbers by value, then texts, and empty cells last in either direction."""
    cells = [(row, row.cells.get(column)) for row in rows]
    numbers = [(row, number) for row, cell in cells if (number := as_number(cell)) is not None]
    texts = [(row, as_text(cell)) for row, cell in cells if cell is not None and as_number(cell) is None]
    numbers.sort(key=lambda pair: pair[1], reverse=descending)
    texts.sort(key=lambda pair: pair[1], reverse=descending)
    return [*(row for row, _ in numbers), *(row for row, _ in texts), *(row for row, cell in cells if cell is None)]


class Table(NamedTuple):
    step: str
    columns: list[str]
    cells: list[dict[str, Any]]
    alike: dict[str, Any]
    given: dict[str, str]  # The command and the arguments that all its jobs have.


def columns_of(rows: list[Row], cells: list[dict[str, Any]]) -> list[str]:
    """Those that hold something: the job, its values, its outcome, its metrics, and what it used."""
    filled = dict.fromkeys(key for each in cells for key, value in each.items() if value is not None)
    swept = dict.fromkeys(key for row in rows for key in row.values)
    first, last = [*_run_columns(rows), *_PLACE, *swept, *_OUTCOME], [*_USED, *GPU_COLUMNS]
    metrics = [key for key in filled if key not in (*first, *last)]
    return [key for key in (*first, *metrics, *last) if key in filled or key in swept]


def _run_columns(rows: list[Row]) -> tuple[str, ...]:
    return ("run", "note") if any(row.is_compared for row in rows) else ()


def tables_of(rows: list[Row], steps: list[str], wanted: list[str] | None) -> list[Table]:
    if wanted:
        return [Table("", wanted, [row.cells for row in rows], {}, {})]
    by_step = {step: [row for row in rows if row.job.task.job.step == step] for step in steps}
    return [_table(step, own) for step, own in by_step.items() if own]


def _table(step: str, rows: list[Row]) -> Table:
    cells = [row.cells for row in rows]
    columns = [column for column in columns_of(rows, cells) if column != "step"]
    kept = {*_run_columns(rows), *OWN_COLUMNS, *GPU_COLUMNS, *(key for row in rows for key in row.values)}
    found = {column: [each[column] for each in cells if column in each] for column in columns if column not in kept}
    alike = {column: each[0] for column, each in found.items() if len(each) > 1 and each.count(each[0]) == len(each)}
    return Table(step, [column for column in columns if column not in alike], cells, alike, _given(rows, kept))


def _given(rows: list[Row], columns: set[str]) -> dict[str, str]:
    """A command of several lines is a script, and too long to repeat."""
    command = "" if "command" in columns else rows[0].settings.get("command", "")
    pairs = [(key.removeprefix("args."), text) for key, text in rows[0].arguments.items() if key not in columns]
    arguments = " ".join(text if key == "args" else f"{key}={text}" for key, text in pairs)
    given = {"command": "" if "\n" in command else command, "arguments": arguments}
    return {label: text for label, text in given.items() if text}
