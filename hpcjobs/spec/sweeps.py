"""A sweep's points, and the few recipes that they need.

Points that differ only in plain values of `args` and `env` share one recipe, in which each such value is a variable.
So a sweep costs a line of its script for each point, and is planned and checked once for each recipe.
"""

import itertools
import math
import re
from collections.abc import Container, Iterable, Iterator
from dataclasses import fields
from typing import NamedTuple

from hpcjobs.core.findings import Finding, Refusal, error, nearest, refusal, warning
from hpcjobs.core.variables import split_tail
from hpcjobs.spec.recipe import Recipe
from hpcjobs.spec.tree import Items, Mapping, Node, Scalar, plain

MAX_POINTS = 20_000

_CANNOT_VARY = ("after", "cluster", "extends", "max_parallel", "pack", "steps", "sweep")
# The checks and the planner read these values, so they must be in the recipe itself.
_READ_BY_CHECKS = re.compile(r"precision|dtype|amp$|bf16|bfloat16|^env\.(MASTER_|CUDA_)", re.IGNORECASE)

RECIPE_KEYS = [field.name for field in fields(Recipe) if field.metadata]
_ONE_VALUE_KEYS = "account conda constraint cpus gpus launcher memory nodes precision processes time venv env".split()
_LISTS_VALUES = ("values", "choices", "choice", "grid_search")
_RANGE = r"\{?(-?\d{1,9}) *(\.\.\.?|\u2026|-|\u2013|:| to ) *(-?\d{1,9})(?:(?:\.\.|:)([1-9]\d{0,8}))?\}?"
_CALL = r"\$\(|`|(list\(|(np|numpy|tune)\.)?(a?range|linspace|logspace|choice|grid_search|(log)?uniform|glob)\("
_MOST_LISTED = 12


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
    if points > MAX_POINTS:
        # Python does not print a number of thousands of digits.
        message = f"the sweep has {f'{points:,}' if points < 10**15 else 'over 10^15'} points"
        fix = "split it, or let each job try several values"
        raise refusal("too-large", node.place, f"{message}, and the limit is {MAX_POINTS:,}", fix)
    return points, values


def expand_sweep(node: Node) -> Sweep:
    """Call `sweep_size` first."""
    problems = [finding for finding in misspelt_sweep(node) if finding.severity == "error"]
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
    return _Cell(key, value, Scalar(node.place, f"{head}${{{names[key]}}}"), f"{key}+{head}", (names[key], tail))


def misspelt_sweep(node: Node, args: Container[str] = ()) -> Iterator[Finding]:
    """`args` are the recipe's own, where a name such as `lr.values` may be real."""
    rows = [row for row in (node.items if isinstance(node, Items) else (node,)) if isinstance(row, Mapping)]
    for key, value in {key: value for row in reversed(rows) for key, value in row.entries.items()}.items():
        yield from _unknown_key(key, value)
    if isinstance(node, Items):
        yield from _dashed_grid(rows)
        for key, value in (cell for row in rows for cell in row.entries.items()):
            is_range = (
                isinstance(value, Scalar) and not value.is_quoted and ".." in value.text and numbers_in(value.text)
            )
            yield from _one_text(key, value) if is_range else ()
    elif isinstance(node, Mapping):
        for key, value in node.entries.items():
            if key.removeprefix("args.") not in args:
                yield from _described_axis(key, value, node)
            yield from _one_text(key, value)


def _unknown_key(key: str, node: Node) -> Iterator[Finding]:
    first = key.partition(".")[0]
    if first in (*RECIPE_KEYS, "after"):
        return
    name = re.sub(rf"^parameters\.|\.({'|'.join(_LISTS_VALUES)}|value|min|max)$", "", key).lstrip("-")
    fix = f"write `args.{name}: [...]` for an argument, or `env.NAME: [...]` for a variable"
    if first in ("method", "metric", "program", "grid", "matrix"):
        fix = "a sweep is only its keys, each with a list: `sweep: {args.lr: [0.1, 0.01]}`"
    elif similar := nearest(first, RECIPE_KEYS, 0.75):
        fix = f"did you mean `{similar}`? Else {fix}"
    yield error("unknown-key", node.place, f"unknown key `{key}` in `sweep`", fix)


def _dashed_grid(rows: list[Mapping]) -> Iterator[Finding]:
    """Rows that share no key, and hold only lists."""
    cells = [cell for row in rows for cell in row.entries.items()]
    lists = [key for key, node in cells if isinstance(node, Items) and len(node.items) > 1]
    impossible = [key for key in lists if key.partition(".")[0] in _ONE_VALUE_KEYS]
    is_grid = len(dict(cells)) == len(cells) and all(isinstance(node, Items) for _, node in cells)
    if impossible or (is_grid and any(key.startswith("args.") for key in lists)):
        key = (impossible or lists)[0]
        node = next(node for name, node in cells if name == key and isinstance(node, Items))
        message = f"with dashes the sweep is a list of points, and one point gets the whole list of `{key}`"
        fix = f"for a grid, remove the dashes: `sweep: {{{key}: {_spelled(node)}, ...}}`"
        yield error("bad-value", node.place, message, fix) if impossible else _doubt(node, message, fix)


def _described_axis(key: str, node: Node, sweep: Mapping) -> Iterator[Finding]:
    """W&B's `lr: {values: [...]}` and `lr: {min: 0, max: 1}`."""
    axis, _, last = key.rpartition(".")
    is_listed = last in _LISTS_VALUES and isinstance(node, Items)
    is_bound = last == "min" and f"{axis}.max" in sweep.entries
    is_described = (last in ("value", "range") or is_bound) and isinstance(node, Scalar)
    if (
        not (is_listed or is_described or last == "range")
        or axis in ("", "args", "env")
        or axis.split(".")[0] not in RECIPE_KEYS
    ):
        return
    others = {name.removeprefix(f"{axis}.") for name in sweep.entries if name.startswith(f"{axis}.")}
    if others <= {last, "max", "step", "q", "distribution", "probabilities"}:
        message = f"`{last}` means nothing special in a sweep, so this sets `{key}` and not `{axis}`"
        fix = f"list the values themselves: `{axis}: {_spelled(node) if is_listed or last == 'value' else '[1, 2, 3]'}`"
        yield _doubt(node, message, fix) if key.startswith("args.") else error("bad-value", node.place, message, fix)


def _one_text(key: str, node: Node) -> Iterator[Finding]:
    """One value that was meant as several. In a list, quotes say that it is one."""
    values = node.items if isinstance(node, Items) else (node,)
    if any(isinstance(each, Scalar) and each.text in ("...", "..", "\u2026") and not each.is_quoted for each in values):
        yield _doubt(node, f"the sweep's `{key}` gets the dots as a value", "list every value")
    for each in values:
        if not isinstance(each, Scalar) or (each.is_quoted and each is not node):
            continue
        text, is_alone = each.text.strip(), len(values) == 1
        if not (is_alone or " " in text or ".." in text):
            continue
        numbers = numbers_in(text) if is_alone or ".." in text else None
        words = text.split()
        if numbers:
            fix = _range_fix(key, numbers)
        elif len(words) > 1 and all(re.fullmatch(r"[-+]?[\d.]+(e-?\d+)?[;,]?", word) for word in words):
            fix = f"write `[{', '.join(word.rstrip(';,') for word in words)}]`"
        elif each is node and (re.match(_CALL, text) or "*" in text):
            fix = "list every value, as in `[1, 2, 3]`"
        elif each is node and "," in text:
            fix = f"write `[{text}]`"
        elif each is node and len(words) > 1 and key.startswith(("args.", "env.")) and not each.is_quoted:
            fix = f"write `[{', '.join(words)}]`"
        else:
            continue
        fix += f"; for one value write `['{text}']`"
        if each is node and "," in text:
            yield error("bad-value", each.place, f"the sweep's `{key}` is one text with commas in it", fix)
        elif numbers and key in ("nodes", "gpus", "cpus", "processes"):
            yield error("bad-value", each.place, f"a sweep reads no range such as `{text}`", _range_fix(key, numbers))
        else:
            yield _doubt(each, f"`{text}` is one value of `{key}`, so one job gets that text", fix)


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


def _range_fix(key: str, numbers: range) -> str:
    if len(numbers) <= _MOST_LISTED:
        return f"write `{key}: {list(numbers)}`"
    step = f" {numbers.step}" * (numbers.step > 1)
    return f'list the values, or give `--set "sweep.{key}=[$(seq -s, {numbers[0]}{step} {numbers[-1]})]"`'


def _spelled(node: Node) -> str:
    values = [str(plain(each)) for each in (node.items if isinstance(node, Items) else (node,))]
    return f"[{', '.join(values[:_MOST_LISTED] + ['...'] * (len(values) > _MOST_LISTED))}]"


def _doubt(node: Node, message: str, fix: str) -> Finding:
    return warning("misread-sweep", node.place, message, fix)
