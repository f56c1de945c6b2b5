"""YAML text to a tree and back. Reading works on the parser's events, so that depth and aliases are bounded."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import yaml

from hpcjobs.core.files import MAX_FILE_BYTES, read_text
from hpcjobs.core.findings import Finding, Place, Refusal, add_problem, error, refusal
from hpcjobs.spec.tree import Items, Line, Mapping, Node, Null, Scalar

MAX_DEPTH = 32
MAX_VALUES = 100_000

_NULLS = ("", "~", "null", "Null", "NULL")
_ODD_SPACES = "\u00a0\u2007\u2009\u202f\u3000"
_LAYOUT = rf"(?m)^[ {_ODD_SPACES}-]*(?:[\w.-]+:[ {_ODD_SPACES}]+)?"
_TO_PLAIN_SPACES = str.maketrans(_ODD_SPACES, " " * len(_ODD_SPACES))
_INVISIBLE = f"[{_ODD_SPACES}\u200b\u2060\ufeff]"
_CURLY_QUOTES = ("\u2018", "\u2019", "\u201c", "\u201d", "\u201e")
_TOO_DEEP = f"values are nested more than {MAX_DEPTH} deep"
_QUOTE_IT = "put the value in single quotes, or write it as a `|` block"


class _PythonLoader(yaml.SafeLoader):
    """For a PyYAML without libyaml, as under `--host`. Like libyaml, it takes a tab after a word, and `[a?b]`."""

    def __init__(self, text: str) -> None:
        super().__init__(text)
        text = re.sub(r"(?<=[^\s\\])[ \t]+", lambda gap: " " * len(gap[0]), text)
        self.scanned = re.sub(r"(?<=[^\s\[{,])\?", "~", text) + "\0"

    def peek(self, index: int = 0) -> str:
        """The scanner finds a value's end with this, and takes the value itself from the original."""
        return self.scanned[self.pointer + index]

    def scan_flow_scalar(self, style: str) -> yaml.ScalarToken:
        try:
            return super().scan_flow_scalar(style)
        except (ValueError, OverflowError):
            mark, problem = self.get_mark(), "found invalid Unicode character escape code"
            raise yaml.scanner.ScannerError("while parsing a quoted scalar", mark, problem, mark) from None


_LOADER = getattr(yaml, "CSafeLoader", _PythonLoader)


def with_lines(scalar: Scalar, below: list[str], first_number: int, style: str) -> Scalar:
    """`below` is the value's text in the file from its second line on. A backslash before a fold is dropped."""
    text, lines, size, start = scalar.text, [], 0, 0
    pieces = []
    for offset, number in _starts(text, below, first_number, style):
        piece = text[start:offset]
        is_folded = piece.endswith(" ") and "\n" not in piece[len(piece.rstrip()) :]
        if is_folded and piece.rstrip().endswith("\\") and not piece.rstrip().endswith("\\\\"):
            piece, is_folded = piece.rstrip()[:-1].rstrip(" ") + " ", False
        elif style == '"' and number > first_number and below[number - first_number - 1].endswith("\\"):
            is_folded = False
        pieces.append(piece)
        size, start = size + len(piece), offset
        lines.append(Line(size, number, is_folded))
    return scalar._replace(text="".join(pieces) + text[start:], lines=tuple(lines))


def _starts(text: str, below: list[str], first_number: int, style: str) -> list[tuple[int, int]]:
    """Found from the end, since the first line also holds the key. An escape that changes a line ends the search."""
    if style in ("'", '"'):
        below = [*below[:-1], below[-1][:-1]]
    starts, end = [], len(text)
    for number, line in reversed(list(enumerate(below, first_number))):
        if style == '"':
            line = re.sub(r'\\(["\\ ]|$)', r"\1", line)
        if not (line := (line.replace("''", "'") if style == "'" else line).strip(" \t")):
            continue
        while end and text[end - 1] in " \t\n":
            end -= 1
        if not text.endswith(line, 0, end):
            break
        end -= len(line)
        starts.append((end, number))
    return starts[::-1]


def read_mapping(path: Path, problems: list[Finding], limit: int = MAX_FILE_BYTES) -> Mapping:
    """Read a file of keys. Faults that leave the rest readable are added to `problems`."""
    text = read_text(path, limit)
    if text.lstrip().startswith("```"):  # Copied from Markdown with its fence. The lines keep their numbers.
        text = re.sub(r"(?m)^```\w*[ \t]*$", "", text)
    node = _parse(text, Place(str(path), 1), problems)
    if isinstance(node, Null):
        return Mapping(Place(str(path), 1), {})
    if isinstance(node, Mapping):
        return node
    message = "this is a shell script, not YAML" if text.startswith("#!") else "the file is not a map of keys"
    raise refusal("yaml-syntax", node.place, message, "write one `key: value` on each line")


def read_value(text: str, place: Place, problems: list[Finding]) -> Node:
    """Read a command-line value: null, a [list], a {map}, a quoted string, or else the text as it is."""
    if text in _NULLS[2:]:
        return Null(place)
    is_quoted = re.fullmatch(r""""([^"\\]|\\.)*"|'[^']*'""", text)
    if is_quoted or text[:1] + text[-1:] in ("[]", "{}"):
        return _parse(text, place, problems)
    return Scalar(place, text)


def _parse(text: str, start: Place, problems: list[Finding]) -> Node:
    if not text.isascii():
        text = re.sub(_LAYOUT, lambda match: match[0].translate(_TO_PLAIN_SPACES), text)
    builder = _TreeBuilder(text, start, problems)
    try:
        return builder.document(iter(yaml.parse(text, Loader=_LOADER)))
    except yaml.MarkedYAMLError as problem:
        raise Refusal(_syntax_error(problem, text, builder)) from None
    except (yaml.YAMLError, UnicodeError):
        odd = next((index for index, char in enumerate(text) if not (char.isprintable() or char.isspace())), 0)
        message = f"character U+{ord(text[odd]):04X} cannot stand in YAML"
        raise refusal("encoding", builder.at(text.count("\n", 0, odd)), message, "remove it") from None


def _syntax_error(problem: yaml.MarkedYAMLError, text: str, builder: "_TreeBuilder") -> Finding:
    context = problem.context or ""
    # An unclosed quote or a key without its colon is noticed only on a later line.
    started_earlier = any(words in context for words in ("quoted scalar", "flow", "simple key"))
    mark = problem.context_mark if started_earlier else problem.problem_mark
    index = mark.line if mark else 0
    line = (text.split("\n")[index:] or [""])[0]
    if "nesting depth" in (problem.problem or ""):
        return error("too-large", builder.at(index), _TOO_DEEP, "flatten them")
    if re.match(r" *\t|[^:]*:\t", line):
        return error("yaml-syntax", builder.at(index), "YAML does not allow tabs here", "indent with spaces")
    above = builder.lines[index - 1] if 0 < index <= len(builder.lines) else ""
    if re.search(r"(^| )#", above) and re.match(r" +(?![\w.-]+:|- )\S", line) and not started_earlier:
        fix = "a comment ends a value that has several lines; move it above the key, or write a `|` block"
    elif "simple key" in context:
        fix = "write `key: value`, with a space after the colon"
    elif started_earlier:
        fix = f"close the quote or bracket; if it is part of the value, {_QUOTE_IT}"
    else:
        fix = f"check the indentation; if the value holds `: ` or starts with a sign such as % @ * ` [ {{, {_QUOTE_IT}"
    return error("yaml-syntax", builder.at(index), f"{context} {problem.problem}".strip(), fix)


class _TreeBuilder:
    def __init__(self, text: str, start: Place, problems: list[Finding]) -> None:
        self.lines = text.split("\n") if text.isascii() else re.split("[\n\x85\u2028\u2029]", text)
        self.start = start
        self.problems = problems
        self.anchors: dict[str, tuple[Node, int, int]] = {}
        self.values = 0
        self.deepest = 0

    def at(self, line_index: int) -> Place:
        return self.start if self.start.line is None else Place(self.start.file, line_index + 1)

    def document(self, events: Iterator[Any]) -> Node:
        found: Node = Null(self.start)
        for event in events:
            if isinstance(event, yaml.DocumentStartEvent):
                node = self.node(next(events), events, 0)
                if not isinstance(node, Null) and not isinstance(found, Null):
                    fix = "remove the `---` above this line, or move what follows to another file"
                    raise refusal("yaml-syntax", node.place, "the file holds a second YAML document", fix)
                found = found if isinstance(node, Null) else node
        return found

    def node(self, event: Any, events: Iterator[Any], depth: int) -> Node:
        place = self.at(event.start_mark.line)
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self.anchors:
                raise refusal("yaml-syntax", place, f"`*{event.anchor}` names no earlier anchor", _QUOTE_IT)
            node, size, height = self.anchors[event.anchor]
            self.count(place, size, depth + height)
            return node
        before, outer_deepest, self.deepest = self.values, self.deepest, depth
        self.count(place, 1, depth)
        if event.tag and not event.tag.startswith("tag:yaml.org,2002:"):
            add_problem(self.problems, error("yaml-syntax", place, f"YAML reads `{event.tag}` as a tag", _QUOTE_IT))
        if isinstance(event, yaml.ScalarEvent):
            node = self.scalar(event, place)
        elif isinstance(event, yaml.SequenceStartEvent):
            node = Items(place, tuple(self.node(item, events, depth + 1) for item in _children(events)))
        else:
            node = self.mapping(place, events, depth + 1)
        if event.anchor:
            self.anchors[event.anchor] = (node, self.values - before, self.deepest - depth)
        self.deepest = max(self.deepest, outer_deepest)
        return node

    def count(self, place: Place, values: int, depth: int) -> None:
        self.values += values
        self.deepest = max(self.deepest, depth)
        if depth > MAX_DEPTH:
            raise refusal("too-large", place, _TOO_DEEP, "flatten them")
        if self.values > MAX_VALUES:
            message = f"the file holds more than {MAX_VALUES:,} values once its aliases are written out"
            raise refusal("too-large", place, message, "use fewer aliases, or split the file")

    def scalar(self, event: Any, place: Place) -> Node:
        text: str = event.value
        if "\0" in text:
            add_problem(
                self.problems, error("bad-value", place, "no program can be given a NUL character", "remove it")
            )
        scalar = Scalar(place, text, is_quoted=bool(event.style))
        start, end = event.start_mark, event.end_mark
        if place.line and end.line > start.line:
            below = [*self.lines[start.line + 1 : end.line], "".join(self.lines[end.line : end.line + 1])[: end.column]]
            scalar = with_lines(scalar, below, start.line + 2, event.style or "")
        if event.style:
            return scalar
        if text in _NULLS and event.tag != "tag:yaml.org,2002:str":
            return Null(place, text)
        # These messages leave the value out, since it may be a token.
        if text.startswith(_CURLY_QUOTES):
            message = "the value starts with a curly quote, which YAML takes as part of the text"
            add_problem(self.problems, error("pasted-character", place, message, "use straight quotes, or none"))
        elif not text.isascii() and (invisible := re.search(_INVISIBLE, text)):
            message = (
                f"character {invisible.start() + 1} of the value is a non-breaking or invisible space "
                f"(U+{ord(invisible[0]):04X})"
            )
            add_problem(
                self.problems, error("pasted-character", place, message, "retype it; quote the value if it is meant")
            )
        return scalar

    def mapping(self, place: Place, events: Iterator[Any], depth: int) -> Mapping:
        entries: dict[str, Node] = {}
        inherited: dict[str, Node] = {}
        for event in _children(events):
            key = self.node(event, events, depth)
            value = self.node(next(events), events, depth)._replace(place=key.place)
            if not isinstance(key, Scalar | Null):
                message = "YAML reads these brackets as a map or a list used as a key"
                add_problem(self.problems, error("yaml-syntax", key.place, message, _QUOTE_IT))
                continue
            name = key.text if isinstance(key, Scalar) else key.spelling
            if name == "<<":
                inherited = {**self.merged_entries(value), **inherited}
            elif name in entries:
                message = f"`{name}` is given twice; the first is at {entries[name].place}"
                add_problem(self.problems, error("duplicate-key", key.place, message, "keep one of them"))
            else:
                entries[name] = value
        return Mapping(place, {**inherited, **entries})

    def merged_entries(self, value: Node) -> dict[str, Node]:
        entries: dict[str, Node] = {}
        for source in value.items if isinstance(value, Items) else (value,):
            if isinstance(source, Mapping):
                entries = {**source.entries, **entries}
            else:
                add_problem(self.problems, error("yaml-syntax", value.place, "`<<` needs a map", "write `<<: *anchor`"))
        return entries


def _children(events: Iterator[Any]) -> Iterator[Any]:
    while not isinstance(event := next(events), yaml.CollectionEndEvent):
        yield event


class OneLine(dict[str, Any]):
    """A map that is written as `{a: 1, b: 2}`."""


class _Dumper(yaml.SafeDumper):
    def increase_indent(self, flow: bool = False, indentless: bool = False) -> None:
        super().increase_indent(flow, indentless=False)

    def ignore_aliases(self, data: object) -> bool:
        return True


def _text(dumper: _Dumper, text: str) -> yaml.Node:
    # Whole numbers and booleans read the same in any YAML tool, so they need no quotes.
    if text.isascii() and text.isdigit() and str(int(text[:18])) == text:
        return dumper.represent_int(int(text))
    if text in ("true", "false"):
        return dumper.represent_bool(text == "true")
    style = "|" if "\n" in text else None if text.isprintable() and not text.startswith(tuple("‘’“”„")) else '"'  # noqa: RUF001
    return dumper.represent_scalar("tag:yaml.org,2002:str", text, style)


def _list(dumper: _Dumper, items: list[Any]) -> yaml.Node:
    is_flat = not any(isinstance(item, dict | list) for item in items)
    return dumper.represent_sequence("tag:yaml.org,2002:seq", items, flow_style=is_flat)


_Dumper.add_representer(str, _text)
_Dumper.add_representer(list, _list)
_Dumper.add_representer(OneLine, lambda dumper, data: dumper.represent_mapping("tag:yaml.org,2002:map", data, True))


def to_yaml(data: object) -> str:
    return yaml.dump(data, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=2**30)
