"""The layers that a recipe or a profile is merged from: files, what they extend, and `--set`."""

import re
from pathlib import Path

from hpcjobs.core.findings import Finding, Place, Refusal, error, refusal
from hpcjobs.core.locations import locate
from hpcjobs.spec.readers import BadValue
from hpcjobs.spec.recipe import gpus_longhand
from hpcjobs.spec.sweeps import SOURCES, source_of
from hpcjobs.spec.tree import Items, Mapping, Node, Null, Scalar
from hpcjobs.spec.yaml import read_mapping, read_value

MAX_FILES = 64

_COUNTED = {"requeue": "max", "retry": "max", "pack": "points"}  # What a bare number stands for.


def with_bases(tree: Mapping, kind: str, folders: list[Path], problems: list[Finding]) -> list[Mapping]:
    """`tree` and all that it extends, lowest first. A base that is reached twice counts once, at its first place."""
    layers: list[Mapping] = []
    seen: set[Path] = set()

    def visit(layer: Mapping, chain: list[Path]) -> None:
        extends = layer.entries.get("extends", Items(layer.place, ()))
        for base in extends.items if isinstance(extends, Items) else (extends,):
            if not isinstance(base, Scalar):
                continue
            try:
                path = locate(kind, base.text, base.place, folders, but=chain[-1] if chain else None)
                if path.resolve() in map(Path.resolve, chain):
                    message = f"`extends` goes in a circle: {' -> '.join(map(str, [*chain, path]))}"
                    raise refusal("extends-cycle", base.place, message, "remove one of these `extends`")
                if len(seen) >= MAX_FILES:
                    raise refusal("too-large", base.place, f"more than {MAX_FILES} files are extended", "join some")
                if path.resolve() not in seen:
                    seen.add(path.resolve())
                    visit(read_mapping(path, problems), [*chain, path])
            except Refusal as refused:
                problems.extend(refused.findings)
        layers.append(layer)

    visit(tree, [Path(tree.place.file)] if tree.place.line else [])
    return layers


def normalised(layer: Mapping, problems: list[Finding]) -> Mapping:
    """Give each recipe key one shape, so that layers that spell it differently still merge."""
    entries = dict(layer.entries)
    for name, node in layer.entries.items():
        if name == "container" and isinstance(node, Scalar):
            entries[name] = Mapping(node.place, {"image": node})
        elif name in _COUNTED and isinstance(node, Scalar) and node.text.isdecimal():
            entries[name] = Mapping(node.place, {_COUNTED[name]: node})
        elif name == "workdir" and isinstance(node, Null) and node.spelling == "~":
            entries[name] = Scalar(node.place, "~")
        elif name == "args" and isinstance(node, Mapping):
            entries[name] = _unique(node, _dotted(node), problems)
        elif name in ("sbatch", "srun") and isinstance(node, Mapping):
            renamed = [(option.lstrip("-").replace("_", "-"), value) for option, value in node.entries.items()]
            entries[name] = _unique(node, renamed, problems)
        elif name == "sweep":
            entries[name] = _sweep_with_dotted_keys(node, problems)
        elif name == "steps" and isinstance(node, Mapping):
            steps = {key: normalised(s, problems) if isinstance(s, Mapping) else s for key, s in node.entries.items()}
            entries[name] = Mapping(node.place, steps)
    return Mapping(layer.place, entries)


def _dotted(node: Mapping, prefix: str = "") -> list[tuple[str, Node]]:
    pairs: list[tuple[str, Node]] = []
    for name, value in node.entries.items():
        is_group = isinstance(value, Mapping) and value.entries
        pairs += _dotted(value, f"{prefix}{name}.") if is_group else [(prefix + name, value)]  # type: ignore[arg-type]
    return pairs


def _unique(node: Mapping, pairs: list[tuple[str, Node]], problems: list[Finding]) -> Mapping:
    entries: dict[str, Node] = {}
    for name, value in pairs:
        if name in entries:
            message = f"`{name}` is given twice; the first is at {entries[name].place}"
            problems.append(error("duplicate-key", value.place, message, "keep one of them"))
        entries[name] = value
    return Mapping(node.place, entries)


def _sweep_with_dotted_keys(node: Node, problems: list[Finding], is_row: bool = False) -> Node:
    """In a row, a map under any key but `args` and `env` is that key's value."""
    if isinstance(node, Items) and not is_row:
        return Items(node.place, tuple(_sweep_with_dotted_keys(row, problems, is_row=True) for row in node.items))
    if not isinstance(node, Mapping):
        return node
    pairs: list[tuple[str, Node]] = []
    for name, value in node.entries.items():
        if isinstance(value, Mapping) and re.fullmatch(r"-?\d+\.\.[-\d.]+", inside := " ".join(value.entries)):
            value = Scalar(value.place, f"{{{inside}}}")  # The shell's {0..9}.
        if not is_row:
            pairs += _axes(name, value)
        elif isinstance(value, Mapping) and name.partition(".")[0] in ("args", "env"):
            pairs += _dotted(value, f"{name}.")
        else:
            pairs.append((name, value))
    return _unique(node, pairs, problems)


def _axes(name: str, node: Node) -> list[tuple[str, Node]]:
    if name not in ("args", "env") and (source := source_of(node)):
        # The nulls make it replace a source of another kind in a lower layer.
        return [(name, Mapping(node.place, {**dict.fromkeys(SOURCES, Null(node.place)), source[0]: source[1]}))]
    if not isinstance(node, Mapping) or not node.entries:
        return [(name, node)]
    return [axis for key, value in node.entries.items() for axis in _axes(f"{name}.{key}", value)]


def override(assignment: str, below: Mapping, problems: list[Finding]) -> Mapping:
    """The layer that `--set dotted.key=value` lays over `below`."""
    dotted, _, text = assignment.partition("=")
    return setting(dotted, read_value(text, Place(f"--set {dotted}"), problems), below, problems)


def setting(dotted: str, node: Node, below: Mapping, problems: list[Finding]) -> Mapping:
    """The layer that gives one dotted key a value. A sweep below it no longer varies that key."""
    first, _, rest = dotted.partition(".")
    current, layer = below.entries.get(first), Mapping(node.place, _unswept(dotted, below))
    if not rest:
        return layer.with_entry(first, node)
    if isinstance(current, Items):
        message = f"`{first}` is a list at {current.place}, so one entry of it cannot be set"
        problems.append(error("bad-value", node.place, message, f"set it whole, as in `{first}: [...]`"))
    name, _, within = rest.partition(".")
    if first == "steps" and within:
        step = current.entries.get(name) if isinstance(current, Mapping) else None
        rest, node = (
            name,
            setting(within, node, step if isinstance(step, Mapping) else Mapping(node.place, {}), problems),
        )
    axis, _, kind = rest.rpartition(".")
    if first == "sweep" and kind in SOURCES and axis not in ("", "args", "env") and isinstance(node, Scalar):
        is_written_so = isinstance(current, Mapping) and rest in current.entries
        rest, node = (rest, node) if is_written_so else (axis, Mapping(node.place, {kind: node}))
    for name in reversed([rest] if first in ("args", "env", "sweep") else rest.split(".")):
        node = Mapping(node.place, {name: node})
    # `gpus.count=2` over `gpus: a100:4` keeps the type.
    if isinstance(current, Scalar) and isinstance(node, Mapping):
        node = Mapping(current.place, {**_longhand(first, current), **node.entries})
    return layer.with_entry(first, node)


def _unswept(dotted: str, below: Mapping) -> dict[str, Node]:
    sweep = below.entries.get("sweep")
    if isinstance(sweep, Mapping) and dotted in sweep.entries:
        gone = Null(sweep.place)
        return {"sweep": Mapping(sweep.place, {dotted: gone}) if len(sweep.entries) > 1 else gone}
    rows = [row for row in sweep.items if isinstance(row, Mapping)] if isinstance(sweep, Items) else []
    if sweep and any(dotted in row.entries for row in rows):
        return {"sweep": Items(sweep.place, tuple(row.without(dotted) for row in rows))}
    return {}


def _longhand(key: str, node: Scalar) -> dict[str, Node]:
    try:
        return gpus_longhand(node).entries if key == "gpus" else {"extends": node} if key == "cluster" else {}
    except BadValue:
        return {}  # The layer that holds it reports it.
