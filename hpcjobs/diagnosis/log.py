"""Read a log's lines in order, with their tracebacks, and note each one that shows something wrong."""

import re
from collections import defaultdict, deque
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property

from hpcjobs.diagnosis.causes import Phrase, Role, Rule, all_rules
from hpcjobs.diagnosis.evidence import Evidence, shortened
from hpcjobs.diagnosis.frames import Frame, read_frame
from hpcjobs.diagnosis.lines import (
    Line,
    Match,
    best_match,
    exception_name,
    recovery_mark,
    shows_progress,
    warning_mark,
)

TRACEBACK = "Traceback (most recent call last)"
ROOT_CAUSE = "Root Cause"

_CHAINED = ("During handling of the above exception", "The above exception was the direct cause")
# These only pass on the exception of a worker, a task or a job.
_WRAPPER = re.compile(
    r"""Caught\ \w+\ in\ (?:DataLoader|replica|pin) | ExceptionGroup | InstantiationException | BackendCompilerFailed
      | (?:RayTask|Tune|Actor\w*|FailedJob|TrainingFailed|WorkerGroup|DatasetGeneration)Error | CheckpointException""",
    re.VERBOSE,
)
_IGNORED = re.compile(r"Exception ignored|--- Logging error ---|Error in atexit\.|\(ignored\)|on exit barrier")
_ANY_EXCEPTION = re.compile(r"(?:[\w<>]+\.)*[A-Z_]\w*(?::|$)|\w+\.(?:\w+\.)*\w+: ")
_CLASS_NAME = re.compile(r"[A-Z][a-z]+[A-Z]\w+(?::|$)|\w+\.(?:\w+\.)*\w+: ")
_OTHER_VOICE = re.compile(r"\b(?:wandb|srun|INFO|WARNING)\b|Warning: |\d\d:\d\d:\d\d")
_NATIVE_FRAME = re.compile(r"\s*frame #\d+: ")
_REPORTED_RANK = re.compile(r"\s*rank\s*: (\d+) \(local_rank")
_REPORT_HEADING = re.compile(r"\S+ FAILED|Failures:")
_RANK_IN_TEXT = re.compile(r"\b(local_rank:|task|process rank) (\d+)")
_SAME_MESSAGE_LINES = 6
_LINES_BETWEEN_FRAMES = 20
_LAST_LINES = 40
_LONGEST_MESSAGE = 2000


@dataclass
class _RankState:
    """What one rank has printed so far."""

    previous: str = ""
    in_traceback: bool = False
    is_ignored: bool = False
    frames: list[Frame] = field(default_factory=list)
    since_frame: int = _LINES_BETWEEN_FRAMES
    raised: Evidence | None = None  # Its latest exception.
    is_chained: bool = False  # The next exception belongs to that one.
    chain: list[Evidence] = field(default_factory=list)


class LogReader:
    def __init__(self, file: str | None) -> None:
        self.file = file
        self.evidence: list[Evidence] = []
        self.last_lines: deque[Line] = deque(maxlen=_LAST_LINES)
        self.understood: set[int] = set()  # The numbers of the lines of tracebacks, and of those with a cause.
        self._messages: dict[str, None] = {}
        self._held: dict[Phrase, bool] = {}
        self._ranks: dict[str, _RankState] = defaultdict(_RankState)
        self._withdrawn: set[Evidence] = set()
        self._ordinary_lines = 0
        self._steps = 0
        self._reported_rank = ""
        self._root_causes: list[Evidence] = []
        self._in_root_cause = False

    def read(self, lines: Iterable[Line]) -> "LogReader":
        for line in lines:
            state = self._ranks[line.source]
            self._read(line, state)
            state.previous = line.message
            self.last_lines.append(line)
            self._messages[line.message] = None
        self.understood.update(evidence.line or 0 for evidence in self.evidence if not evidence.is_hint)
        self.evidence = [evidence for evidence in self.evidence if evidence not in self._withdrawn]
        for evidence in self.evidence:
            evidence.lines_after = self._ordinary_lines - evidence.lines_after
            evidence.steps_after = self._steps - evidence.steps_after
        self._name_ranks()
        return self

    @property
    def open_frames(self) -> tuple[Frame, ...]:
        """Those of a traceback in which the log breaks off."""
        cut = (state for state in self._ranks.values() if state.in_traceback and not state.is_ignored)
        return next((tuple(state.frames) for state in cut if state.frames), ())

    def holds(self, phrase: Phrase) -> bool:
        """Whether any line that was read has this phrase."""
        if phrase not in self._held:
            self._held[phrase] = bool(phrase.found_in(*self._text))
        return self._held[phrase]

    @cached_property
    def _text(self) -> tuple[str, str]:
        text = "\n".join(self._messages)
        return text, text.lower()

    def _read(self, line: Line, state: _RankState) -> None:
        message = line.message
        if TRACEBACK in message and not (message.lstrip().startswith("#") or message.endswith(('"', "'", ","))):
            self._open_traceback(line, state)
            return
        self._follow_torchrun_report(line)
        # Accelerate prints its program's whole error output again, as the text of a RuntimeError.
        is_repeated = message.startswith("RuntimeError: ") and message.partition(" ")[2] in self._messages
        if _NATIVE_FRAME.match(message) or _follow_frames(message, state) or (is_repeated and not state.frames):
            self.understood.add(line.number)
            return
        ends_traceback = _ends_traceback(message, state)
        if ends_traceback:
            state.in_traceback, is_ignored, state.is_ignored = False, state.is_ignored, False
            if is_ignored:
                state.frames = []
                self.understood.add(line.number)
                return
        is_raised = ends_traceback or bool(exception_name(message) and not recovery_mark(message))
        match = best_match(message, is_raised)
        if match and not match.harmless_mark:
            self._note(self._known(line, match, is_raised), state, is_raised)
        elif is_raised:
            self._note(self._evidence_in(all_rules()["exception"], line, 0, {}), state, is_raised)
        else:
            self._read_ordinary(line, state)

    def _read_ordinary(self, line: Line, state: _RankState) -> None:
        message, is_step = line.message, shows_progress(line.message)
        goes_on = bool(state.chain) and _is_just_before(state.chain[-1], line)
        if goes_on and not (is_step or state.in_traceback or _OTHER_VOICE.search(line.text, 0, 100)):
            state.chain[-1].message = f"{state.chain[-1].message}\n{message}"[:_LONGEST_MESSAGE]
        if message[0] in " \t" and not is_step:
            return
        self._ordinary_lines += 1
        self._steps += is_step
        if state.chain and _is_just_before(state.chain[-1], line, 2) and recovery_mark(message):
            # A program cannot recover from the end of its job, whatever it prints meanwhile.
            self._withdrawn.update(item for item in state.chain if item.rule.role not in (Role.ENDING, Role.KILL))
        if not state.in_traceback and not goes_on:
            state.chain = []

    def _open_traceback(self, line: Line, state: _RankState) -> None:
        state.in_traceback, state.frames = True, []
        message = line.message
        if state.is_chained:
            return
        state.chain = []
        introduction = state.previous[-300:] + message[:300]
        is_logged = warning_mark(message, message.find(TRACEBACK))
        state.is_ignored = bool(_IGNORED.search(introduction) or recovery_mark(introduction) or is_logged)
        if not state.is_ignored:  # Its end may be cut off.
            self._note(self._evidence_in(all_rules()["something-failed"], line, 0, {}), state, False)

    def _known(self, line: Line, match: Match, is_raised: bool) -> Evidence:
        evidence = self._evidence_in(match.rule, line, match.position, match.values)
        evidence.is_hint = match.is_hint and not is_raised
        evidence.is_warning = bool(warning_mark(line.message, match.position))
        if not is_raised and (named := _RANK_IN_TEXT.search(evidence.quote)):
            kind = {"local_rank:": "local rank", "process rank": "rank"}.get(named[1], named[1])
            evidence.source = f"{kind} {named[2]}"
        if self._in_root_cause and line.message.lstrip().startswith("exitcode"):
            evidence.source, self._in_root_cause = self._reported_rank, False
            self._root_causes.append(evidence)
        return evidence

    def _evidence_in(self, rule: Rule, line: Line, position: int, values: dict[str, str]) -> Evidence:
        quote = shortened(line.text, len(line.text) - len(line.message) + position)
        evidence = Evidence(rule, quote, self.file, line.number, line.source, values)
        evidence.lines_after, evidence.steps_after = self._ordinary_lines, self._steps
        evidence.message = shortened(line.message, position, _LONGEST_MESSAGE)
        return evidence

    def _note(self, evidence: Evidence, state: _RankState, is_raised: bool) -> None:
        if is_raised:
            evidence.frames = _frames_of_exception(state)
            evidence.earlier = state.raised if state.is_chained else None
            evidence.is_wrapper = bool(_WRAPPER.search(evidence.message[:200]))
            state.frames, state.raised, state.is_chained = [], evidence, evidence.is_wrapper
        elif state.chain and evidence.rule.role in (Role.ERROR, Role.SETUP):
            # An exception's text may go on for some lines before it names the cause.
            opening = state.chain[-1]
            is_general = opening.rule.id == "exception" or opening.rule.is_fallback
            is_near = (evidence.line or 0) - (opening.line or 0) <= _SAME_MESSAGE_LINES
            is_exact = not (evidence.rule.exit_codes or evidence.rule.is_fallback or evidence.is_hint)
            if is_general and is_near and (is_exact or opening.message.endswith(":") or opening.rule is evidence.rule):
                self._withdrawn.add(opening)
                evidence.frames, evidence.earlier = opening.frames, opening.earlier
                state.raised = evidence if state.raised is opening else state.raised
        state.chain = [*state.chain[-9:], evidence]
        self.evidence.append(evidence)

    def _follow_torchrun_report(self, line: Line) -> None:
        if line.message.startswith(ROOT_CAUSE):
            self._in_root_cause, self._reported_rank = True, ""
            headings = (each for each in self.last_lines if _REPORT_HEADING.fullmatch(each.message))
            self.understood.update(each.number for each in (*headings, line))
        elif self._in_root_cause and (rank := _REPORTED_RANK.match(line.message)):
            self._reported_rank = f"rank {rank[1]}"

    def _name_ranks(self) -> None:
        """torchrun's report knows the global rank, which its earlier lines and an old torch's tracebacks lack."""
        for reported in self._root_causes:
            is_only_failure = len(self._root_causes) == 1 and not reported.rule.exit_codes
            for evidence in self.evidence:
                is_same_signal = evidence.rule is reported.rule and evidence.source.startswith("local")
                if is_same_signal or (is_only_failure and evidence.rule.id == "exception" and not evidence.source):
                    evidence.source = reported.source or evidence.source


def _follow_frames(message: str, state: _RankState) -> bool:
    """Whether the line only lays out a traceback. Frames count without their heading, which Hydra and Ray omit."""
    state.since_frame += 1
    if frame := read_frame(message):
        kept = state.frames[-99:] if state.since_frame < _LINES_BETWEEN_FRAMES else []
        state.frames, state.since_frame = [*kept, frame], 0
        return True
    if message.lstrip().startswith(_CHAINED):
        state.is_chained = True
        return True
    if state.in_traceback and message.startswith(("│", "╰")):
        state.since_frame = 1
        return True
    is_source = state.since_frame == 1 and message[0] in " \t" and not exception_name(message)
    if is_source and state.frames:
        state.frames[-1] = state.frames[-1]._replace(code=message.strip()[:200])
    return is_source


def _frames_of_exception(state: _RankState) -> tuple[Frame, ...]:
    """An excerpt may begin at the last line of source."""
    if state.frames and state.since_frame < _LINES_BETWEEN_FRAMES:
        return tuple(state.frames)
    return (Frame("", "", "", state.previous.strip()[:200]),) if state.previous.startswith("    ") else ()


def _ends_traceback(message: str, state: _RankState) -> bool:
    if state.in_traceback:
        return bool(exception_name(message) or (state.previous[:1] in " ╰" and _ANY_EXCEPTION.match(message)))
    return bool(state.frames) and state.since_frame <= 3 and bool(_CLASS_NAME.match(message))


def _is_just_before(evidence: Evidence, line: Line, lines: int = _SAME_MESSAGE_LINES) -> bool:
    return line.number - (evidence.line or 0) <= lines
