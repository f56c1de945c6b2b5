"""A sweep's points, and the few recipes that they need.

Points that differ only in plain values of `args` and `env` share one recipe, in which each such value is a variable.
So a sweep costs a line of its script for each point, and is planned and checked once for each recipe.
"""

import itertools
import math
import re
from collections.abc import Iterable
from dataclasses import fields
from typing import NamedTuple

from hpcjobs.core.findings import Finding, Place, Refusal, error, refusal
from hpcjobs.core.variables import split_tail
from hpcjobs.spec.recipe import Recipe
from hpcjobs.spec.tree import Items, Mapping, Node, Null, Scalar, plain

MAX_POINTS = 20_000
SOURCES = ("range", "lines", "glob")

_CANNOT_VARY = ("after", "cluster", "extends", "max_parallel", "pack", "steps", "sweep")
# The checks and the planner read these values, so they must be in the recipe itself.
_READ_BY_CHECKS = re.compile(r"precision|dtype|amp$|bf16|bfloat16|^env\.(MASTER_|CUDA_)", re.IGNORECASE)

RECIPE_KEYS = [field.name for field in fields(Recipe) if field.metadata]
_RANGE = r"\{?(-?\d{1,9}) *(\.\.\.?|\u2026|-|\u2013|:| to ) *(-?\d{1,9})(?:(?:\.\.|:)([1-9]\d{0,8}))?\}?"


class Point(NamedTuple):
    number: int
    values: dict[str, object]  # As the sweep gives them.
    variant: int
    variables: dict[str, str]


class Sweep(NamedTuple):
    variants: list[dict[str, Node]]  # For each recipe, the keys to set.
    points: list[Point]


class _Cell(NamedTuple):
    key: str
    value: object
    node: Node  # What the recipe gets.
    shape: str
    variable: tuple[str, str] | None


def sweep_size(node: Node | None) -> tuple[int, int]:
    """The number of points, and of their values, without writing them out."""
    if isinstance(node, Mapping):
        points = math.prod(len(each.items) if isinstance(each, Items) else 1 for each in node.entries.values())
        values = points * len(node.entries)
    elif isinstance(node, Items):
        points, values = len(node.items), sum(len(row.entries) for row in node.items if isinstance(row, Mapping))
    else:
        return 1, 0
    limit_points(points, node.place)
    return points, values


def limit_points(points: int, place: Place) -> None:
    if points > MAX_POINTS:
        # Python does not print a number of thousands of digits.
        message = f"the sweep has {f'{points:,}' if points < 10**15 else 'over 10^15'} points"
        fix = "split it, or let each job try several values"
        raise refusal("too-large", place, f"{message}, and the limit is {MAX_POINTS:,}", fix)


def source_of(node: Node | None) -> tuple[str, Scalar] | None:
    """The kind and the text of a value such as `{range: 200}`."""
    entries = node.entries.items() if isinstance(node, Mapping) else ()
    match [(name, value) for name, value in entries if not isinstance(value, Null)]:
        case [(kind, Scalar() as written)] if kind in SOURCES:
            return kind, written
    return None


def expand_sweep(node: Node) -> Sweep:
    """Call `sweep_size` first, and see that `misspelt_sweep` finds no error."""
    problems: list[Finding] = []
    names: dict[str, str] = {}
    if isinstance(node, Mapping) and node.entries:
        axes = [
            [_cell(key, each, names) for each in _choices(key, values, problems)]
            for key, values in _keys(node, problems)
        ]
        rows: Iterable[tuple[_Cell, ...]] = itertools.product(*axes)
    elif isinstance(node, Items) and node.items and all(isinstance(row, Mapping) for row in node.items):
        listed = [_keys(row, problems) for row in node.items if isinstance(row, Mapping)]
        rows = (tuple(_cell(key, value, names) for key, value in row) for row in listed)
    else:
        fix = "write a grid like `{args.lr: [0.1, 0.01]}`, or a list of rows like `[{args.lr: 0.1, nodes: 2}]`"
        raise refusal("bad-value", node.place, "`sweep`: expected keys with lists of values, or rows", fix)
    if problems:
        raise Refusal(*problems)

    shapes: dict[tuple[str, ...], int] = {}
    sweep = Sweep([], [])
    for number, row in enumerate(rows):
        variant = shapes.setdefault(tuple(cell.shape for cell in row), len(shapes))
        if variant == len(sweep.variants):
            sweep.variants.append({cell.key: cell.node for cell in row})
        variables = dict(cell.variable for cell in row if cell.variable)
        sweep.points.append(Point(number, {cell.key: cell.value for cell in row}, variant, variables))
    return sweep


def _keys(node: Mapping, problems: list[Finding]) -> list[tuple[str, Node]]:
    for key, value in node.entries.items():
        if key.partition(".")[0] in _CANNOT_VARY or key == "sbatch.array":
            problems.append(error("bad-value", value.place, f"`{key}` cannot be swept", "use a recipe for each value"))
    return list(node.entries.items())


def _choices(key: str, node: Node, problems: list[Finding]) -> tuple[Node, ...]:
    if isinstance(node, Items) and not node.items:
        problems.append(error("bad-value", node.place, f"the sweep gives `{key}` no values", "list some, or remove it"))
    return node.items if isinstance(node, Items) else (node,)


def _cell(key: str, node: Node, names: dict[str, str]) -> _Cell:
    value = plain(node)
    if not isinstance(node, Scalar) or not key.startswith(("args.", "env.")) or _READ_BY_CHECKS.search(key):
        return _Cell(key, value, node, f"{key}={value!r}", None)
    if key not in names:
        name = "HPCJOBS_POINT_" + re.sub(r"[^A-Z0-9]+", "_", key.upper())
        names[key] = f"{name}__{len(names)}" if name in names.values() else name
    # What comes before the value's last variable is expanded on the node, so it stays in the recipe.
    head, tail = split_tail(node.text)
    in_recipe = Scalar(node.place, f"{head}${{{names[key]}}}")
    return _Cell(key, value if head else tail, in_recipe, f"{key}+{head}", (names[key], tail))


def numbers_in(text: str) -> range | None:
    if found := re.fullmatch(_RANGE, text):
        return range(int(found[1]), int(found[3]) + 1, int(found[4] or 1))
    found = re.fullmatch(r"(?:list\()?range\((\d{1,9})(?:, *(\d{1,9})(?:, *([1-9]\d{0,8}))?)?\)\)?", text)
    return range(*(int(each) for each in found.groups() if each)) if found else None


def split_values(text: str) -> list[str] | None:
    """At the commas outside quotes and brackets. None if one of those is left open."""
    values, depth = [""], 0
    for token in re.findall(r"""\\.|(?<!\w)(?:"(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*')|.""", text, re.DOTALL):
        if token in ("'", '"') and not values[-1].strip():
            return None
        depth += (token in ("(", "[", "{")) - (token in (")", "]", "}") and depth > 0)
        if token == "," and not depth:
            values.append("")
        else:
            values[-1] += token
    return None if depth else [value.strip() for value in values]


def range_source(numbers: range) -> str:
    step = f":{numbers.step}" * (numbers.step > 1)
    if (numbers.start, numbers.step) == (0, 1):
        return f"{{range: {numbers.stop}}}"
    return f'{{range: "{numbers.start}:{numbers.stop}{step}"}}'
