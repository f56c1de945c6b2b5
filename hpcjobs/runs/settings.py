"""A recipe's settings by dotted key, and their values as they may be printed."""

import json
import re
from collections.abc import Iterator

from hpcjobs.spec.tree import Mapping, Node, Scalar, plain

HIDDEN = "***"
STORED_BYTES = 256 * 1024**2  # A run's own recipe lists every value of its sweep.

_SECRET = r"(?:token|secret|passw(?:or)?d|pass(?:phrase)?|credentials?|auth|(?:api|access|secret|private)[-_]?key)"
_SECRET_KEY = re.compile(rf"(?:^|[-_.]){_SECRET}$", re.IGNORECASE)
_SECRET_IN_TEXT = re.compile(
    rf"""((?:(?<![a-z]){_SECRET}(?:=|"?: *)|--(?:[\w-]*[-_])?{_SECRET}(?: +|", )|Bearer ))(?:"[^"]*"|'[^']*'|\S+)"""
    r"|(://)[^/\s@]+(?=@)",
    re.IGNORECASE,
)
_VARIABLE = re.compile(r"(?:^|\.)env\.|^(?:steps\.[^.]+\.)?(?:sweep|sbatch\.export|srun\.export)$")
_SECRET_WORD = re.compile(rf"(?:{_SECRET}|(?<![a-z])(?:key|pat|pwd|cookie))(?![a-z])", re.IGNORECASE)
_RANDOM_TEXT = re.compile(r"[a-z]{20}|(?=[a-z]*\d)[a-z\d]{12}", re.IGNORECASE)


def leaves(tree: Mapping, prefix: str = "") -> Iterator[tuple[str, Node]]:
    for key, node in tree.entries.items():
        if isinstance(node, Mapping):
            yield from leaves(node, f"{prefix}{key}.")
        else:
            yield prefix + key, node


def text_of(node: Node) -> str:
    return node.text.strip() if isinstance(node, Scalar) else json.dumps(plain(node), ensure_ascii=False)


def without_secrets(key: str, text: str) -> str:
    """A variable of any name may hold a token, so its value is judged too."""
    is_suspect = _VARIABLE.search(key) and (_SECRET_WORD.search(f"{key} {text}") or _RANDOM_TEXT.search(text))
    if is_suspect or _SECRET_KEY.search(key):
        return HIDDEN
    return _SECRET_IN_TEXT.sub(lambda found: (found[1] or found[2]) + HIDDEN, text)


def overrides_in(tree: Mapping) -> dict[str, str]:
    given = ((key, node) for key, node in leaves(tree) if node.place.file.startswith("--set "))
    return {key: without_secrets(key, text_of(node)) for key, node in given}
