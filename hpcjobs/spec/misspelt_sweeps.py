"""Sweeps that are spelled as for another tool, and would not give the points that were meant."""

import re
from collections import Counter
from collections.abc import Container, Iterator

from hpcjobs.core.findings import Finding, error, nearest, warning
from hpcjobs.spec.sweeps import RECIPE_KEYS, SOURCES, numbers_in, range_source, source_of
from hpcjobs.spec.tree import Items, Mapping, Node, Scalar, plain

_ONE_VALUE_KEYS = "account conda constraint cpus gpus launcher memory nodes precision processes time venv env".split()
_LISTS_VALUES = ("values", "choices", "choice", "grid_search")
_BESIDE_VALUES = ("distribution", "probabilities")
_BOUNDS = ({"min", "max"}, {"start", "stop"}, {"start", "end"}, {"from", "to"})
_OTHER_NAMES = {"file": "lines", "files": "glob", "pattern": "glob"}
_CALL = r"\$\(|`|(list\(|(np|numpy|tune)\.)?(a?range|linspace|logspace|choice|grid_search|(log)?uniform|glob)\("
_MOST_LISTED = 12


def misspelt_sweep(node: Node, args: Container[str] = ()) -> Iterator[Finding]:
    """`args` are the recipe's own, where a name such as `lr.values` may be real."""
    rows = [row for row in (node.items if isinstance(node, Items) else (node,)) if isinstance(row, Mapping)]
    for key, value in {key: value for row in reversed(rows) for key, value in row.entries.items()}.items():
        yield from _unknown_key(key, value)
    if isinstance(node, Items):
        yield from _dashed_grid(rows)
        yield from _sources_in_rows(rows, args)
        for key, value in (cell for row in rows for cell in row.entries.items()):
            is_range = (
                isinstance(value, Scalar) and not value.is_quoted and ".." in value.text and numbers_in(value.text)
            )
            yield from _one_text(key, value) if is_range else ()
    elif isinstance(node, Mapping):
        maps: dict[str, dict[str, Node]] = {}
        for key, value in node.entries.items():
            yield from _one_text(key, value)
            yield from _odd_items(key, value)
            if (parts := re.fullmatch(r"(.+?)\.((?:range\.)?[^.]+)", key)) and key.removeprefix("args.") not in args:
                maps.setdefault(parts[1], {})[parts[2]] = value
        for axis, entries in maps.items():
            if axis in ("args", "env"):
                yield from _nameless_sources(axis, entries)
            elif axis.partition(".")[0] in RECIPE_KEYS:
                yield from _described_axis(axis, entries)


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


def _sources_in_rows(rows: list[Mapping], args: Container[str]) -> Iterator[Finding]:
    """A name that several rows hold is taken for a real argument."""
    cells = [cell for row in rows for cell in row.entries.items()]
    counts = Counter(key for key, _ in cells)
    for key, node in cells:
        axis, _, kind = key.rpartition(".")
        is_dotted = kind in SOURCES and "." in axis and counts[key] == 1 and key.removeprefix("args.") not in args
        if is_dotted or source_of(node):
            message = "with dashes the sweep is a list of points, in which `range`, `lines` and `glob` give no values"
            yield _by_key(key, node, message, "remove the dashes, or list the points")


def _nameless_sources(axis: str, entries: dict[str, Node]) -> Iterator[Finding]:
    for word, node in entries.items():
        if word in SOURCES and isinstance(node, Scalar):
            message = f"this passes one {'argument' if axis == 'args' else 'variable'} called `{word}`"
            yield _doubt(node, message, f"name the one to sweep: `{axis}.NAME: {{{word}: ...}}`")


def _described_axis(axis: str, entries: dict[str, Node]) -> Iterator[Finding]:
    """A map that was meant to give values: W&B's `{values: [...]}` or `{min: 0, max: 1}`, or nearly a source.

    The real sources are lists by now.
    """
    is_alone = len(entries) == 1
    for word, node in entries.items():
        is_one_value = isinstance(node, Scalar)
        kind = word.partition(".")[0] if word.partition(".")[0] in SOURCES else None
        if is_alone and is_one_value and not kind:
            kind = _OTHER_NAMES.get(word) or (nearest(word, SOURCES, 0.8) if len(word) <= 5 else None)
        message = f"this sets `{axis}.{word}` and not `{axis}`"
        if kind and (is_one_value or is_alone):
            message += f", since `{kind}` lists values only as a map of its own, with one text"
            fix = f"write `{axis}: {{{kind}: {_source_text(kind, word, entries)}}}`"
        elif word in (("value",) if is_one_value else _LISTS_VALUES) and entries.keys() <= {word, *_BESIDE_VALUES}:
            fix = f"list the values themselves: `{axis}: {_spelled(node)}`"
        elif is_one_value and any(word in pair and pair <= entries.keys() for pair in _BOUNDS):
            fix = f'write `{axis}: [1, 2, 3]`, or `{axis}: {{range: "START:STOP:STEP"}}`'
        else:
            continue
        yield _by_key(f"{axis}.{word}", node, message, fix)
        return


def _source_text(kind: str, word: str, entries: dict[str, Node]) -> str:
    match entries[word]:
        case Items(items=bounds) if kind == "range":
            return f'"{":".join(str(plain(each)) for each in bounds)}"'
        case Scalar(text=text) if kind != "range" or (len(entries) == 1 and "." not in word):
            return text
    return '"START:STOP:STEP"' if kind == "range" else "..."


def _by_key(key: str, node: Node, message: str, fix: str) -> Finding:
    """Only an argument can have any name."""
    return _doubt(node, message, fix) if key.startswith("args.") else error("bad-value", node.place, message, fix)


def _odd_items(key: str, node: Node) -> Iterator[Finding]:
    for each in node.items if isinstance(node, Items) else ():
        if source := source_of(each):
            yield _by_key(key, each, f"in a list, `{source[0]}` gives no values", "write it in place of the list")
        if isinstance(each, Scalar) and each.text.startswith("#") and each.place.file != node.place.file:
            yield _doubt(each, "this line is a value, and gets a point", "for a comment, put a space after the #")


def _one_text(key: str, node: Node) -> Iterator[Finding]:
    """One value that was meant as several. In a list, quotes say that it is one."""
    values = node.items if isinstance(node, Items) else (node,)
    if any(isinstance(each, Scalar) and each.text in ("...", "..", "\u2026") and not each.is_quoted for each in values):
        yield _doubt(node, f"the sweep's `{key}` gets the dots as a value", "list every value, or use `{range: N}`")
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
        elif each is node and ((is_call := re.match(_CALL, text)) or "*" in text):
            fix = "list every value, or use `{lines: FILE}`" if is_call else f"write `{{glob: '{text}'}}`"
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


def _range_fix(key: str, numbers: range) -> str:
    if len(numbers) <= _MOST_LISTED:
        return f"write `{key}: {list(numbers)}`"
    return f"write `{key}: {range_source(numbers)}`"


def _spelled(node: Node) -> str:
    values = [str(plain(each)) for each in (node.items if isinstance(node, Items) else (node,))]
    return f"[{', '.join(values[:_MOST_LISTED] + ['...'] * (len(values) > _MOST_LISTED))}]"


def _doubt(node: Node, message: str, fix: str) -> Finding:
    return warning("misread-sweep", node.place, message, fix)
