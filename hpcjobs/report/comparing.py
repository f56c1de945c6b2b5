"""The settings of each job, and which of them differ between runs."""

import os
from collections import Counter
from typing import NamedTuple

from hpcjobs.core.findings import Refusal
from hpcjobs.report.table import Row, as_text
from hpcjobs.runs.folder import Run
from hpcjobs.runs.settings import STORED_BYTES, leaves, text_of, without_secrets
from hpcjobs.spec.tree import Items, Mapping, merge
from hpcjobs.spec.yaml import read_mapping


class _Stored(NamedTuple):
    settings: dict[str, str]
    swept: set[str]


def with_settings(rows: list[Row]) -> list[Row]:
    """Each row with its arguments. What differs within a step, between runs or attempts, becomes a value of the row."""
    places = [(row.job.task.run, row.job.task.job.step, os.path.dirname(row.job.task.job.script)) for row in rows]
    stored = {place: _settings(*place) for place in dict.fromkeys(places)}
    is_compared = len({run for run, _, _ in stored}) > 1
    rows = [_with_limits_as_set(row, stored[place]) for place, row in zip(places, rows, strict=True)]
    settings = [
        stored[place].settings | {_column(key): as_text(value) for key, value in row.values.items()}
        for place, row in zip(places, rows, strict=True)
    ]
    differing: dict[str, list[str]] = {}
    steps = Counter(step for _, step, _ in stored)
    for step in (step for step, count in steps.items() if count > 1):
        # A recipe that may not be read does not differ in every key.
        own = [
            each for each, place in zip(settings, places, strict=True) if place[1] == step and stored[place].settings
        ]
        keys = dict.fromkeys(key for each in own for key in each)
        differing[step] = [key for key in keys if _differs(key, own)]
    rows = [
        _completed(row, stored[place].settings, differing.get(place[1], []), is_compared)
        for place, row in zip(places, rows, strict=True)
    ]
    columns: dict[str, set[str]] = {step: set() for step in steps}
    for row in rows:
        columns[row.job.task.job.step].update(row.values)
    return [row._replace(value_columns=columns[row.job.task.job.step]) for row in rows]


def _differs(key: str, settings: list[dict[str, str]]) -> bool:
    """A commit that was not recorded may be the same."""
    return len({each.get(key) for each in settings if key in each or key != "commit"}) > 1


def _with_limits_as_set(row: Row, stored: _Stored) -> Row:
    """`resume --set memory` takes that key out of the sweep."""
    changed = (row.values.keys() - stored.swept) & stored.settings.keys()
    return row._replace(values=row.values | {key: stored.settings[key] for key in changed}) if changed else row


def _completed(row: Row, stored: dict[str, str], differing: list[str], is_compared: bool) -> Row:
    swept = {_column(key) if is_compared else key: value for key, value in row.values.items()}
    fixed = {key: without_secrets(key, text) for key, text in stored.items() if key not in map(_column, swept)}
    values = {key: fixed[key] for key in differing if key in fixed} | swept
    return row._replace(values=values, settings=fixed, is_compared=is_compared)


def _column(key: str) -> str:
    """The column `run` holds the run's id."""
    return "command" if key == "run" else key


def _settings(run: Run, step: str, folder: str) -> _Stored:
    """Empty for a reader who may not see the recipe."""
    try:
        tree = read_mapping(run.path / folder / "recipe.yaml", [], STORED_BYTES)
        profile = read_mapping(run.path / folder / "cluster.yaml", []) if "cluster" in tree.entries else None
    except Refusal:
        return _Stored({}, set())
    steps = tree.entries.get("steps")
    if isinstance(steps, Mapping) and isinstance(own := steps.entries.get(step), Mapping):
        tree = merge(tree, own)
    sweep = tree.entries.get("sweep")
    parts = sweep.items if isinstance(sweep, Items) else (sweep,)
    swept = {key for part in parts if isinstance(part, Mapping) for key in part.entries}
    tree = tree.without("name", "description", "steps", "sweep", "cluster")
    if profile and "name" in profile.entries:
        tree = tree.with_entry("cluster", profile.entries["name"])
    settings = {_column(key): text_of(node) for key, node in leaves(tree)}
    if (code := run.changes.get(folder, run.changes[""]).code) and code.get("commit"):
        settings["commit"] = str(code["commit"])[:10] + (" with changes" if code.get("dirty") else "")
    return _Stored(settings, swept)
