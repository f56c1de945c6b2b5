"""A line of a log, or a fact from Slurm, with the cause that it shows."""

import re
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import PurePosixPath

from hpcjobs.diagnosis.causes import Cause, Role, Rule
from hpcjobs.diagnosis.frames import Frame, own_frame

_PLAIN_WORD = re.compile(r"(?!Python|Slurm|Weights|Lightning|Ray|Hydra|Hugging|Triton)[A-Z][a-z]* ")
_EXCEPTION_TYPE = re.compile(r"[\w.]*?(\w+)(?::|\(|$)")
_UNKNOWN_FRAME = "the place that the traceback shows"
_LONGEST_EVIDENCE = 500
_LONGEST_VALUE = 300
_LONGEST_BRIEF = 50
_STEPS_AFTER_A_SURVIVED_ERROR = 20


@dataclass(eq=False)
class Evidence:
    rule: Rule
    quote: str  # From the log, or Slurm's state in words.
    file: str | None = None
    line: int | None = None
    source: str = ""
    values: dict[str, str] = field(default_factory=dict)
    is_hint: bool = False
    is_warning: bool = False
    lines_after: int = 0
    """How much ordinary output follows it."""
    steps_after: int = 0
    """How many of those lines show progress."""
    message: str = ""
    """The line without its prefix, and the lines on which it goes on."""
    frames: tuple[Frame, ...] = ()
    is_wrapper: bool = False
    earlier: "Evidence | None" = None
    """The exception that was being handled when this one was raised, or that wraps it."""

    def was_survived(self, ranks: int = 1) -> bool:
        """Training went on after it. Each rank may print a last step or two."""
        return self.steps_after >= _STEPS_AFTER_A_SURVIVED_ERROR * ranks

    @property
    def headline(self) -> str:
        """The message's first line, and the next one if the first only announces it."""
        first, second, *_ = (line.strip() for line in f"{self.message}\n".split("\n"))
        return f"{first} {second}".strip() if first.endswith(":") else first

    def as_cause(self) -> Cause:
        values = self._values()
        cause, fix = self.rule.cause.format_map(values), self.rule.fix.format_map(values)
        if self.source and self.rule.role in (Role.ERROR, Role.VAGUE):
            cause = f"On {self.source}, {_in_mid_sentence(cause)}"
        return Cause(self.rule.id, re.sub(r"(?<!\.)([.!?])\.$", r"\1", cause), self.quote, fix, self.file, self.line)

    def in_brief(self) -> str:
        return shortened(self.rule.brief.format_map(self._values()), 0, _LONGEST_BRIEF)

    def _values(self) -> dict[str, str]:
        own = own_frame(self.frames)
        kind = _EXCEPTION_TYPE.match(self.message.lstrip())
        said = {
            "exception": self.headline,
            "type": kind[1] if kind else "error",
            "place": f"{own.file}:{own.line}" if own else _UNKNOWN_FRAME,
            "at": f" at {PurePosixPath(own.file).name}:{own.line}" if own else "",
            "package": next(filter(None, (frame.package for frame in reversed(self.frames))), "a library"),
            **self.values,
        }
        return defaultdict(str, {name: _trimmed(value) for name, value in said.items()}, at=said["at"])


def _trimmed(value: str) -> str:
    """A phrase captures up to the line's end, which may hold a workload's own fix, or close an outer bracket."""
    value = value.partition("; fix: ")[0].strip()
    is_unopened = value.endswith(")") and value.count(")") > value.count("(")
    return shortened(value[:-1] if is_unopened else value, 0, _LONGEST_VALUE)


def _in_mid_sentence(sentence: str) -> str:
    return sentence[0].lower() + sentence[1:] if _PLAIN_WORD.match(sentence) else sentence


def shortened(text: str, position: int, longest: int = _LONGEST_EVIDENCE) -> str:
    if len(text) <= longest:
        return text.strip()
    start = 0 if position < longest // 2 else min(position - longest // 5, len(text) - longest)
    before, after = "..." if start else "", "..." if start + longest < len(text) else ""
    return before + text[start : start + longest] + after
