"""A sweep's values from `range`, `lines` and `glob`. They are listed while loading, so a run records the values."""

import glob
import itertools
import math
import os
import re
from collections import abc
from decimal import Decimal
from pathlib import Path

from hpcjobs.core.files import read_text
from hpcjobs.core.findings import Finding, Place, Refusal, refusal
from hpcjobs.core.variables import UnsetVariable, escape, expand
from hpcjobs.spec.sweeps import MAX_POINTS, limit_points, numbers_in, range_source, source_of
from hpcjobs.spec.tree import Items, Mapping, Node, Scalar, merge

_NUMBER = r" *[-+]?(\d{1,18}\.?\d{0,18}|\.\d{1,18})([eE][-+]?\d{1,2})? *"
_SHELL_KEYS = ("run", "setup", "node_setup", "node_teardown", "teardown", "container.setup")
_MOST_BYTES = 8 * 1024**2
_READ_NOW = "it is read when you submit, so no step can make it"


def with_values_listed(tree: Mapping, environ: abc.Mapping[str, str], problems: list[Finding]) -> Mapping:
    """The recipe, with a list in place of each source in its own sweep and in those of its steps."""
    tree = _with_own_listed(tree, tree, environ, problems)
    if not isinstance(steps := tree.entries.get("steps"), Mapping):
        return tree
    listed = {
        name: _with_own_listed(step, merge(tree, step), environ, problems) if isinstance(step, Mapping) else step
        for name, step in steps.entries.items()
    }
    return tree.with_entry("steps", Mapping(steps.place, listed))


def _with_own_listed(own: Mapping, recipe: Mapping, environ: abc.Mapping[str, str], problems: list[Finding]) -> Mapping:
    if not isinstance(sweep := own.entries.get("sweep"), Mapping):
        return own
    entries: dict[str, Node] = {}
    for key, node in sweep.entries.items():
        if not (source := source_of(node)):
            entries[key] = node
            continue
        kind, written = source
        if key.startswith("args.") and _entry(recipe, "args", f"{key.removeprefix('args.')}.{kind}"):
            entries[f"{key}.{kind}"] = written  # The program has an argument of that very name.
            continue
        try:
            entries[key] = Items(written.place, tuple(_values(key, kind, written, recipe, environ)))
        except Refusal as refused:
            problems.extend(refused.findings)
    return own.with_entry("sweep", Mapping(sweep.place, entries)) if entries else own.without("sweep")


def _values(key: str, kind: str, written: Scalar, recipe: Mapping, environ: abc.Mapping[str, str]) -> list[Scalar]:
    if kind == "range":
        return [Scalar(written.place, number) for number in _numbers(written)]
    workdir = _entry(recipe, "workdir") or _entry(recipe, "sbatch", "chdir")
    path = _expanded(written, environ)
    folder = _expanded(workdir, environ) if isinstance(workdir, Scalar) and not os.path.isabs(path) else ""
    if kind == "lines":
        found = _lines(Path(folder, path), written.place)
    else:
        found = [(written.place, name) for name in _matches(path, folder, written.place)]
    limit_points(len(found), written.place)
    return [Scalar(place, text if key in _SHELL_KEYS else escape(text), is_quoted=True) for place, text in found]


def _entry(node: Node | None, *path: str) -> Node | None:
    for name in path:
        node = node.entries.get(name) if isinstance(node, Mapping) else None
    return node


def _expanded(written: Scalar, environ: abc.Mapping[str, str]) -> str:
    try:
        return expand(written.text.strip(), environ)
    except UnsetVariable as unset:
        message = f"the sweep's values are listed when you submit, and ${unset.name} is not set here"
        raise refusal("unset-variable", written.place, message, f"export {unset.name}, or write the path out") from None


def _numbers(written: Scalar) -> list[str]:
    text = written.text.strip()
    if ":" not in text and not re.fullmatch(_NUMBER, text) and (meant := numbers_in(text)):
        fix = f"write `{range_source(meant)}` for {meant[0]} to {meant[-1]}"
        raise refusal("bad-value", written.place, f"`{text}` does not say whether its end is included", fix)
    fix = 'write `range: STOP`, `range: "START:STOP"` or `range: "START:STOP:STEP"`; STOP is left out'
    numbers = numbers_between(text.split(":"), written.place, fix)
    padded = re.match(r"(0\d+) *:", text)
    return [number.zfill(len(padded[1])) for number in numbers] if padded else numbers


def numbers_between(bounds: list[str], place: Place, fix: str) -> list[str]:
    """As Python's `range`, but fractions are allowed, and stay exact."""
    if len(bounds) > 3 or not all(re.fullmatch(_NUMBER, each) for each in bounds):
        raise refusal("bad-value", place, "`range` takes one to three numbers", fix)
    start, stop, step, *_ = map(Decimal, [*bounds, "1"] if bounds[1:] else ["0", *bounds, "1"])
    count = math.ceil((stop - start) / step) if step else 0
    if count < 1:
        raise refusal("bad-value", place, "the range is empty", fix)
    limit_points(count, place)
    return [f"{start + index * step:f}" for index in range(count)]


def _lines(path: Path, place: Place) -> list[tuple[Place, str]]:
    if not os.path.exists(path) or os.path.isdir(path):
        fix = f"give a file's path from the job's working folder; {_READ_NOW}"
        if os.path.isdir(path) or glob.has_magic(str(path)):
            fix = "for the names of files, write `{glob: FOLDER/*}`"
        raise refusal("unreadable-file", place, f"`{os.path.abspath(path)}` is not a file", fix)
    text = read_text(path, _MOST_BYTES).replace("\ufeff", "")  # Files that were joined keep their marks.
    lines = [(Place(str(path), number), line.strip()) for number, line in enumerate(text.split("\n"), 1)]
    values = [(where, line) for where, line in lines if line and not re.match(r"#(\s|#|$)", line)]
    if odd := next((where for where, line in values if re.search(r"[\x00-\x08\x0b-\x1f]", line)), None):
        raise refusal("encoding", odd, "the line holds a control character", "give a text file, with a value a line")
    if not values:
        raise refusal("bad-value", place, f"`{path}` holds no values", "write one on each line")
    return values


def _matches(pattern: str, folder: str, place: Place) -> list[str]:
    names = set(itertools.islice(_names(pattern, folder or None), MAX_POINTS + 1))
    if len(names) > MAX_POINTS:
        message = f"`{pattern}` matches more than {MAX_POINTS:,} files, which is the limit for a sweep's points"
        raise refusal("too-large", place, message, "use a narrower pattern, or give each point a folder of files")
    if not names:
        where = "" if os.path.isabs(pattern) else f" in {os.path.abspath(folder)}"
        fix = f"check the pattern, which may hold `*`, `?`, `[...]` and `**/`, but no braces; {_READ_NOW}"
        raise refusal("unreadable-file", place, f"`{pattern}` matches nothing{where}", fix)
    if odd := next((name for name in names if re.search(r"[\x00-\x1f\ud800-\udfff]", name)), None):
        message = f"the name {odd!a} holds a control character, or is not UTF-8"
        raise refusal("encoding", place, message, "rename the file")
    return sorted(names, key=_in_counting_order)


def _names(pattern: str, root: str | None) -> abc.Iterator[str]:
    """As `glob.iglob`, whose own `**` goes round a circle of links and lists the same files again and again.

    `data/**` gives what is below `data`, without that folder itself.
    """
    head, *tail = re.split(r"(?<![^/])\*\*(?![^/])", pattern, maxsplit=1)
    if not tail:
        yield from glob.iglob(pattern, root_dir=root)
        return
    for top in glob.iglob(head, root_dir=root) if head else [""]:
        for folder in _folders(top, root, ()):
            yield from _names(glob.escape(folder) + (tail[0] or "/*").lstrip("/"), root)


def _folders(top: str, root: str | None, above: tuple[Path, ...]) -> abc.Iterator[str]:
    real = Path(os.path.realpath(Path(root or "", top)))
    if not any(each.is_relative_to(real) for each in above):
        yield top
        for folder in glob.iglob(f"{glob.escape(top)}*/", root_dir=root):
            yield from _folders(folder, root, (*above, real))


def _in_counting_order(name: str) -> tuple[list[int | str], str]:
    """`shard-2` comes before `shard-10`."""
    return [int(part) if index % 2 else part for index, part in enumerate(re.split(r"([0-9]+)", name))], name
