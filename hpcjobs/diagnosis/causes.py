"""The known causes in known/*.ini, their phrases, and what a diagnosis takes and gives.

A phrase is plain text, with `*` or `{name}` for a gap and `^` or `$` for a line's ends.
"""

import configparser
import re
from collections.abc import Iterator
from dataclasses import dataclass
from enum import Enum
from functools import cache, cached_property
from pathlib import Path
from typing import NamedTuple

_GAP = re.compile(r"(\*|\{\w+\})")
_LONGEST_GAP = 400
_SHORT_WORD = 5

_KEYS = set("cause fix brief role match hint explains fallback late state reason exit example".split())
_KEYS |= set("refines says inside path given log either unless cure cure_if raises change".split())
_CURES = (None, "memory", "node", "restart")
_NAMES = {name.lower(): name for name in "CPU CUDA GPU GPUs Hydra MPI NCCL NFS Python QOS Ray Slurm".split()}


class Cause(NamedTuple):
    id: str
    cause: str
    evidence: str
    fix: str
    file: str | None = None
    line: int | None = None


class JobFacts(NamedTuple):
    state: str
    reason: str = ""
    exit_code: int | None = None
    log_expected: Path | None = None
    has_snapshot: bool = False
    hung_for: int | None = None  # Seconds of silence before the time limit, where they show a hang.


class Phrase:
    def __init__(self, text: str) -> None:
        self.text = text
        self.at_start = text.startswith("^")
        self.at_end = text.endswith("$")
        self._parts = _GAP.split(text.removeprefix("^").removesuffix("$"))
        self.literals = [part for part in self._parts[::2] if part]
        self.anchor = max(self.literals, key=len, default="").lower()
        self.weight = sum(map(len, self.literals))

    @cached_property
    def regex(self) -> re.Pattern[str]:
        pieces = [self._gap(index) if index % 2 else re.escape(part) for index, part in enumerate(self._parts)]
        start, end = r"^\s*" if self.at_start else "", r"\s*$" if self.at_end else ""
        if self.weight <= _SHORT_WORD and self.text[0].isalnum():
            start = "(?<![a-z0-9])"  # X11 is not in cxx11.
        return re.compile(start + "".join(pieces) + end, re.IGNORECASE)

    def found_in(self, text: str, lowered: str) -> re.Match[str] | None:
        if (place := lowered.find(self.anchor)) < 0:
            return None
        return self.regex.search(text, 0 if self.at_start else max(0, place - _LONGEST_GAP))

    def _gap(self, index: int) -> str:
        is_last = index == len(self._parts) - 2 and not self._parts[-1]
        is_first = index == 1 and not self._parts[0]
        anything = r"[^\s:]{1,200}" if is_first else f".{{0,{_LONGEST_GAP}}}" + ("" if is_last else "?")
        name = self._parts[index].strip("{*}")
        return f"(?P<{name}>{anything})" if name else anything


class Role(Enum):
    """How a cause stands to the others in the same log. docs/why.md describes each."""

    KILL = "kill"
    ENDING = "ending"
    SETUP = "setup"
    ERROR = "error"
    VAGUE = "vague"
    STALL = "stall"
    CONSEQUENCE = "consequence"
    SIGN = "sign"


class Conditions(NamedTuple):
    """When a cause takes the place of a broader one. A condition holds if one of its entries does."""

    says: tuple[Phrase, ...]
    inside: tuple[Phrase, ...]
    paths: tuple[str, ...]
    given: tuple[str, ...]
    log: tuple[Phrase, ...]


@dataclass(frozen=True, eq=False)
class Rule:
    id: str
    cause: str
    fix: str
    brief: str
    role: Role
    matches: tuple[Phrase, ...]
    hints: tuple[Phrase, ...]
    explains: tuple[str, ...]
    refines: tuple[str, ...]
    conditions: Conditions
    needs_one_condition: bool
    unless: tuple[Phrase, ...]
    is_fallback: bool
    is_late: bool
    states: tuple[str, ...]
    reasons: tuple[str, ...]
    exit_codes: tuple[int, ...]
    examples: tuple[str, ...]
    cure: str | None
    cure_if: tuple[Phrase, ...]
    raises: str | None  # `memory`, where `fix` advises more of it and `retry` does not.
    change: dict[str, str]  # The recipe keys that `fix` advises, for `resume --fix`.


@cache
def all_rules() -> dict[str, Rule]:
    rules: dict[str, Rule] = {}
    for path in sorted(Path(__file__).with_name("known").glob("*.ini")):
        for rule in read_rules(path):
            if rules.setdefault(rule.id, rule) is not rule:
                raise ValueError(f"{path}: the cause {rule.id} is defined twice")
    return rules


def read_rules(path: Path) -> Iterator[Rule]:
    parser = configparser.ConfigParser(interpolation=None, delimiters=("=",), comment_prefixes=("#",))
    parser.read_string(path.read_text(encoding="utf-8"), str(path))
    for name in parser.sections():
        entry = dict(parser.items(name))
        if misspelt := (entry.keys() - _KEYS) | ({"cause", "fix"} - entry.keys()):
            raise ValueError(f"{path}: the cause {name} has unknown or missing keys: {', '.join(sorted(misspelt))}")
        if entry.get("cure") not in _CURES:
            raise ValueError(f"{path}: the cause {name} has an unknown cure: {entry['cure']}")
        reasons = tuple(entry.get("reason", "").split())
        # Where a site refuses instead of queueing, sbatch prints the limit's name as an error.
        refusals = [f"error: {reason.rstrip('*')}" for reason in reasons if reason.startswith(("QOS", "Assoc"))]
        yield Rule(
            id=name,
            cause=" ".join(entry["cause"].split()),
            fix=" ".join(entry["fix"].split()),
            brief=entry.get("brief") or " ".join(_NAMES.get(word, word) for word in name.split("-")),
            role=Role(entry.get("role", "error")),
            matches=(*_phrases(entry, "match"), *map(Phrase, refusals)),
            hints=_phrases(entry, "hint"),
            explains=tuple(entry.get("explains", "").split()),
            refines=tuple(entry.get("refines", "").split()),
            conditions=Conditions(
                says=_phrases(entry, "says"),
                inside=_phrases(entry, "inside"),
                paths=tuple(entry.get("path", "").split()),
                given=tuple(entry.get("given", "").split()),
                log=_phrases(entry, "log"),
            ),
            needs_one_condition=entry.get("either") == "yes",
            unless=_phrases(entry, "unless"),
            is_fallback=entry.get("fallback") == "yes",
            is_late=entry.get("late") == "yes",
            states=tuple(entry.get("state", "").split()),
            reasons=reasons,
            exit_codes=tuple(map(int, entry.get("exit", "").split())),
            examples=_lines(entry.get("example", "")),
            cure=entry.get("cure"),
            cure_if=_phrases(entry, "cure_if"),
            raises=entry.get("raises"),
            change=dict(line.split(": ", 1) for line in _lines(entry.get("change", ""))),
        )


def _phrases(entry: dict[str, str], key: str) -> tuple[Phrase, ...]:
    return tuple(map(Phrase, _lines(entry.get(key, ""))))


def _lines(value: str) -> tuple[str, ...]:
    return tuple(filter(None, value.split("\n")))
