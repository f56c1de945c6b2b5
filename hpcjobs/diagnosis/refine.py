"""From a broad cause to an exact one, by what surrounds its line: the traceback, the path, the rest of the log."""

import re
from collections.abc import Collection, Iterable
from fnmatch import fnmatchcase
from functools import cache, lru_cache

from hpcjobs.diagnosis.causes import Phrase, Role, Rule, all_rules
from hpcjobs.diagnosis.evidence import Evidence
from hpcjobs.diagnosis.frames import Frame, called_frames, own_frame
from hpcjobs.diagnosis.lines import best_match
from hpcjobs.diagnosis.log import LogReader

_PATHS = re.compile(
    r"""(?:directory|denied|system|exceeded|device|handle|exists|name\ =|file|stat|access):?\ b?
        ['"`\u2018]([^'"\u2019]+)['"\u2019]
      | directory\ (\S+)\ does\ not\ exist
      | ((?<=:\ )[^\s:'"]+|[^\s:'"./]{0,200}[./][^\s:'"]{0,200}):\ (?:No\ such\ file|Permission\ denied|Read-only)
      | ['"`]([^'"\s]*/[^'"\s]*)['"]
      | (?:directory|file|found|exist):\ ([\w.~$/-]*[/.][\w/-]+)(?!\S)
      | (?<=\ )(/[^\s,:]+[^\s,:.])(?!:\ line)(?![^\s,:.])""",
    re.VERBOSE,
)
_NAMES_A_NAME = re.compile(r"(?:Key|Name|Attribute|UnboundLocal)Error")
# The fault itself, as a library words it. A program may pass one on, or raise one to test `retry`.
_PASSING_FAULT = re.compile(
    r"""^[\w.]*(?:OS|IO|Connect|Timeout|HTTP|URL)\w*:\  | (?i:nccl|gloo|collective)
      | ^[\w.]+:\ (?:\w+Error:\ )?(?:\[Errno|Connection|Stale|HTTP|\d{3}\ )""",
    re.VERBOSE,
)
_MOST_STEPS = 3


def refined(reader: LogReader, circumstances: Collection[str]) -> list[Evidence]:
    """The log's evidence, with one exception for each chain of them."""
    evidence = [item for item in reader.evidence if not any(map(reader.holds, item.rule.unless))]
    # Many ranks print the same, and the first of a kind stands for all.
    alike: dict[object, Evidence] = {}
    for item in evidence:
        first = alike.setdefault((item.rule, item.message, item.frames), item)
        if first is item:
            refine(item, reader, circumstances)
        item.rule, item.values = first.rule, first.values
    return _roots(evidence)


def refine(item: Evidence, reader: LogReader, circumstances: Collection[str] = ()) -> None:
    text = " ".join(item.message.split())
    # rich wraps a message, and so may break a phrase. And a fatal line counts even if it is worded as a warning.
    is_open = item.rule.id == "unknown" or (item.rule.id == "exception" and "\n" in item.message)
    if is_open and (match := best_match(text, True)) and match.rule.role is Role.ERROR:
        item.rule, item.values = match.rule, match.values
    if any(frame.package for frame in item.frames) and not own_frame(item.frames):
        circumstances = {*circumstances, "no-own-frame"}
    for _ in range(_MOST_STEPS):
        fits = [fit for rule in _refinements(item.rule) if (fit := _fit(rule, item, text, reader, circumstances))]
        if not fits:
            break
        _, item.rule, values = max(fits, key=lambda fit: fit[0])
        item.values = {**item.values, **values}
    if _only_quotes_a_passing_fault(item):
        item.rule, item.values = all_rules()["exception"], {}


def _only_quotes_a_passing_fault(item: Evidence) -> bool:
    is_own = bool(item.frames) and item.frames[-1].is_own and item.frames[-1].code.startswith("raise ")
    return is_own and item.rule.cure == "restart" and not _PASSING_FAULT.search(item.headline)


@cache
def _refinements(broad: Rule) -> list[Rule]:
    """A fatal line is like an exception without a traceback."""
    name = "exception" if broad.id == "unknown" else broad.id
    return [rule for rule in all_rules().values() if name in rule.refines]


def _fit(
    rule: Rule, item: Evidence, text: str, reader: LogReader, circumstances: Collection[str]
) -> tuple[tuple[int, ...], Rule, dict[str, str]] | None:
    wanted = rule.conditions
    if rule.is_fallback:  # A broad word may be any name in the program, or on a later line.
        text = "" if _NAMES_A_NAME.match(item.headline) else item.headline
    words, values = _longest(wanted.says, text) or (0, {})
    path = _path_in(item.headline) if wanted.paths else ""
    globs = [len(re.sub(r"\[.*?]|\*", "", glob)) + 1 for glob in wanted.paths if path and fnmatchcase(path, glob)]
    frame = _deepest(wanted.inside, item.frames)
    is_given = any(each in circumstances for each in wanted.given)
    held = sum(map(bool, (words, globs, frame, is_given, any(map(reader.holds, wanted.log)))))
    if not held or (held < sum(map(bool, wanted)) and not rule.needs_one_condition):
        return None
    # An exact phrase tells more than a frame does, and a broad word less.
    by_words, by_frame = (words + max(globs, default=0),), (bool(frame), *(frame or (0, 0)))
    standing = (False, held, *by_frame, *by_words) if rule.is_fallback else (True, held, *by_words, *by_frame)
    return standing, rule, {**values, "path": path} if globs else values


def _deepest(phrases: tuple[Phrase, ...], frames: tuple[Frame, ...]) -> tuple[int, int] | None:
    """How deep the best frame is, and how long its phrase."""
    for outward, frame in enumerate(called_frames(frames) if phrases else ()):
        if found := _longest(phrases, f"{'' if outward else 'innermost '}{frame}"):
            return -outward, found[0]
    return None


def _longest(phrases: Iterable[Phrase], text: str) -> tuple[int, dict[str, str]] | None:
    lowered = _lowered(text)
    found = [(phrase.weight, match.groupdict()) for phrase in phrases if (match := phrase.found_in(text, lowered))]
    return max(found, key=lambda each: each[0], default=None)


_lowered = lru_cache(maxsize=64)(str.lower)


@lru_cache(maxsize=64)
def _path_in(text: str) -> str:
    """The surest way of naming one wins, wherever it stands."""
    found = min(_PATHS.finditer(text), key=lambda each: each.lastindex or 0, default=None)
    return found[found.lastindex or 0] if found else ""


def _roots(evidence: list[Evidence]) -> list[Evidence]:
    """Of a chain, the most exact exceptions count, and the first one first. A wrapper gives way to what it holds."""
    present = set(evidence)
    chains: dict[Evidence | None, list[Evidence]] = {}
    for item in evidence:
        chains[item] = chains.get(item.earlier, [])
        chains[item].append(item)
    for chain in {id(chain): chain for chain in chains.values() if len(chain) > 1}.values():
        best = max(map(_exactness, chain))
        kept = [item for item in chain if _exactness(item) == best]
        if kept[0].rule.id == "exception" and len(kept) > 1:
            first, last = kept[0].headline, kept[-1].headline
            kept[0].values = {"exception": first if first in last else f"{first[:140]}, which led to {last}"}
            kept[0].frames = kept[0].frames if own_frame(kept[0].frames) else kept[-1].frames
        present -= {item for item in chain if item not in kept and item.rule.role is not Role.SIGN}
    return [item for item in evidence if item in present]


def _exactness(item: Evidence) -> int:
    if item.is_wrapper or item.rule.role is Role.SIGN:
        return 0
    if item.rule.id in ("exception", "library-failed"):
        return 1
    if item.rule.role is not Role.ERROR:
        return 2
    return 3 if item.rule.is_fallback else 4
