"""Trees to typed values. A record's dataclass is its schema, and reading goes on after a bad value."""

import dataclasses
import re
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias, TypeVar

from hpcjobs.core import units
from hpcjobs.core.findings import Finding, add_problem, error, nearest, suggest
from hpcjobs.spec.tree import Items, Mapping, Node, Null, Scalar

T = TypeVar("T")

BOOLEANS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}

# What each reader takes, for the JSON Schemas.
SHAPES: dict[Any, Any] = {}
_ANY_SCALAR = {"type": ["string", "number", "boolean"]}

Reader: TypeAlias = Callable[[Node, "Reading"], T]


def takes(*shapes: object) -> Callable[[Reader[T]], Reader[T]]:
    """Each shape is JSON Schema, another reader or a dataclass; the reader takes any of them."""

    def noted(reader: Reader[T]) -> Reader[T]:
        SHAPES[reader] = shapes[0] if len(shapes) == 1 else {"anyOf": list(shapes)}
        return reader

    return noted


class BadValue(Exception):
    """Raised by a reader; `Reading.child` adds the key and the place."""

    def __init__(self, cause: str, fix: str) -> None:
        super().__init__(cause)
        self.fix = fix


class Reading(NamedTuple):
    """The dotted key being read, and what has been gathered so far."""

    key: str
    problems: list[Finding]
    nodes: dict[str, Node]

    def child(self, name: str, node: Node, reader: Reader[T]) -> T | None:
        key = f"{self.key}.{name}" if self.key else name
        self.nodes[key] = node
        try:
            return reader(node, Reading(key, self.problems, self.nodes))
        except BadValue as problem:
            label = re.sub(r"\.\d+(?=\.|$)", "", key)
            add_problem(self.problems, error("bad-value", node.place, f"`{label}`: {problem}", problem.fix))
            return None


def key(reader: Reader[Any], default: T) -> T:
    """Declare a dataclass field as a YAML key."""
    return dataclasses.field(default_factory=lambda: default, metadata={"reader": reader})


def optional(reader: Reader[T]) -> T | None:
    return key(reader, None)


def record(kind: type[T], hints: dict[str, str] | None = None, required: tuple[str, ...] = ()) -> Reader[T]:
    """Read a map into a dataclass. `hints` gives the fix for wrong keys that spelling alone would not find."""
    fields = dataclasses.fields(kind)  # type: ignore[arg-type]
    readers = {field.name: field.metadata["reader"] for field in fields if "reader" in field.metadata}

    @takes(kind)
    def read(node: Node, reading: Reading) -> T:
        entries = entries_of(node)
        values = {}
        for name, value in entries.items():
            if name not in readers:
                add_problem(reading.problems, _unknown_key(name, value, reading.key, list(readers), hints or {}))
            elif isinstance(value, Null):
                reading.nodes[f"{reading.key}.{name}"] = value
            elif (typed := reading.child(name, value, readers[name])) is not None:
                values[name] = typed
        for name in required:
            if isinstance(entries.get(name), Null | None):
                raise BadValue(f"`{name}` is missing", f"give {' and '.join(f'`{each}`' for each in required)}")
        return kind(**values)

    return read


def _unknown_key(name: str, value: Node, parent: str, valid: list[str], hints: dict[str, str]) -> Finding:
    simplified = name.lower().lstrip("-").replace("_", "-")
    fix = hints.get(simplified)
    if fix is None:
        fix = suggest(name, valid)
        if ":" in name:
            fix = "put a space after the colon"
        elif not nearest(name, valid) and (hinted := nearest(simplified, hints, cutoff=0.8)):
            fix = hints[hinted]
    inside = f" in `{re.sub(r'[.][0-9]+$', '', parent)}`" if parent else ""
    return error("unknown-key", value.place, f"unknown key `{name}`{inside}", fix)


def entries_of(node: Node) -> dict[str, Node]:
    if not isinstance(node, Mapping):
        found = "a list" if isinstance(node, Items) else "text" if isinstance(node, Scalar) else "nothing"
        fix = "write `name: value` on indented lines below the key, with no dash before it and no `=`"
        raise BadValue(f"expected a map, found {found}", fix)
    return node.entries


def mapping(reader: Reader[T], naming: tuple[str, str] = (r"[^\n]+", "one line of text")) -> Reader[dict[str, T]]:
    """Read a map with free keys. `naming` is the pattern for a key, and that pattern in words."""

    @takes({"type": "object", "additionalProperties": {"anyOf": [reader, {"type": "null"}]}})
    def read(node: Node, reading: Reading) -> dict[str, T]:
        values = {}
        for name, value in entries_of(node).items():
            if not re.fullmatch(naming[0], name):
                message = f"`{name}` cannot be a name in `{reading.key}`"
                fix = "put a space after the colon" if ":" in name else f"use {naming[1]}"
                add_problem(reading.problems, error("bad-value", value.place, message, fix))
            elif not isinstance(value, Null) and (typed := reading.child(name, value, reader)) is not None:
                values[name] = typed
        return values

    return read


def listing(reader: Reader[T]) -> Reader[tuple[T, ...]]:
    """Read a list; a single value counts as a list of one."""

    @takes(reader, {"type": "array", "items": reader})
    def read(node: Node, reading: Reading) -> tuple[T, ...]:
        items = node.items if isinstance(node, Items) else (node,)
        values = [reading.child(str(index), item, reader) for index, item in enumerate(items)]
        return tuple(value for value in values if value is not None)

    return read


@takes({})
def raw(node: Node, reading: Reading) -> Node:
    return node


@takes(_ANY_SCALAR)
def text(node: Node, reading: Reading) -> str:
    if isinstance(node, Scalar):
        return node.text
    fix = "give a single value; put it in quotes if it holds brackets or `: `, or is the word null"
    if isinstance(node, Mapping) and re.search(r"(^|\.)args\.\d+$", reading.key):
        fix = "write `name: value` with no dash before it, or each word as an item of its own"
    raise BadValue(f"expected text, found {_describe(node)}", fix)


@takes(_ANY_SCALAR)
def line(node: Node, reading: Reading) -> str:
    value = text(node, reading).removesuffix("\n")
    if not value.strip():
        raise BadValue("the value is empty", "give a value, or remove the key")
    if re.search(r"[\x00-\x1f\x7f]", value):
        raise BadValue(f"{value!r} holds a line break or another control character", "write it on one line")
    return value


@takes(listing(line))
def names(node: Node, reading: Reading) -> tuple[str, ...]:
    """A list of names, which may also have commas or spaces between them."""
    return tuple(name for each in listing(line)(node, reading) for name in each.replace(",", " ").split())


def parsed(parse: Callable[[str], T | None], expected: str, examples: str, shape: object = _ANY_SCALAR) -> Reader[T]:
    @takes(shape)
    def read(node: Node, reading: Reading) -> T:
        value = parse(node.text.strip()) if isinstance(node, Scalar) else None
        if value is None:
            raise BadValue(f"{_describe(node)} is not {expected}", f"write it like {examples}")
        return value

    return read


def matching(pattern: str, expected: str, examples: str) -> Reader[str]:
    return parsed(lambda value: value if re.fullmatch(pattern, value) else None, expected, examples)


def whole_number(least: int) -> Reader[int]:
    def parse(value: str) -> int | None:
        return int(value) if re.fullmatch(r"[0-9]{1,9}", value) and int(value) >= least else None

    shape = {"type": ["integer", "string"], "minimum": least, "pattern": "^[0-9]+$"}
    return parsed(parse, f"a whole number of at least {least}", "`1` or `4`", shape)


def choice(*valid: str) -> Reader[str]:
    @takes({"enum": list(valid)})
    def read(node: Node, reading: Reading) -> str:
        value = text(node, reading).strip()
        if value.lower() not in valid:
            raise BadValue(f"`{value}` is none of {', '.join(valid)}", suggest(value, valid))
        return value.lower()

    return read


def is_off(node: Node) -> bool:
    return isinstance(node, Scalar) and BOOLEANS.get(node.text.lower()) is False


def _describe(node: Node) -> str:
    if isinstance(node, Scalar):
        start = node.text[:80] + "..." * (len(node.text) > 80)
        return f"`{start}`" if start.isprintable() and start else repr(start)
    return "nothing" if isinstance(node, Null) else "a list" if isinstance(node, Items) else "a map"


count = whole_number(1)
lines = listing(line)
boolean = parsed(
    lambda value: BOOLEANS.get(value.lower()), "true or false", "`true`", {"enum": [True, False, *BOOLEANS]}
)
duration = parsed(
    units.parse_time,
    "a time",
    "`90m`, `1h30m`, `2d`, `12:00:00` or `1-12:00:00`",
    {"type": ["string", "integer"], "pattern": "^([0-9]|-1$|[Uu][Nn]|[Ii][Nn])"},
)
memory = parsed(
    units.parse_memory, "an amount of memory", "`16G` or `500M`", {"type": ["string", "integer"], "pattern": "^[0-9]"}
)
version = matching(r"[0-9]{1,5}(\.[0-9]{1,5})*", "a version", "`550` or `23.02.7`")

if TYPE_CHECKING:
    from typing_extensions import dataclass_transform
else:

    def dataclass_transform(**_: object) -> Any:
        return lambda function: function


def _init(self: Any, *values: object, **named: object) -> None:
    fields = self.__dataclass_fields__
    if unknown := named.keys() - fields.keys():
        raise TypeError(f"{type(self).__name__} has no field {unknown.pop()}")
    self.__dict__.update(self._defaults, **dict(zip(fields, values, strict=False)), **named)


def _compared(self: Any) -> tuple[object, ...]:
    return tuple(self.__dict__[name] for name, field in self.__dataclass_fields__.items() if field.compare)


def _frozen(self: Any, name: str, value: object = None) -> None:
    raise dataclasses.FrozenInstanceError(f"cannot change {name}")


_METHODS = {
    "__init__": _init,
    "__eq__": lambda self, other: type(self) is type(other) and _compared(self) == _compared(other),
    "__hash__": lambda self: hash(_compared(self)),
    "__repr__": lambda self: f"{type(self).__name__}{_compared(self)!r}",
    "__setattr__": _frozen,
    "__delattr__": _frozen,
}


@dataclass_transform(frozen_default=True)
def frozen(kind: type[T]) -> type[T]:
    """A default is shared by all instances, so it must never be changed."""
    kind.__doc__ = kind.__doc__ or kind.__name__  # Or dataclass makes one from the signature, slowly.
    made: Any = dataclasses.dataclass(kind, init=False, repr=False, eq=False)
    made._defaults = {
        field.name: field.default if field.default_factory is dataclasses.MISSING else field.default_factory()
        for field in dataclasses.fields(made)
        if (field.default, field.default_factory) != (dataclasses.MISSING, dataclasses.MISSING)
    }
    for name, method in _METHODS.items():
        setattr(made, name, method)
    return kind
