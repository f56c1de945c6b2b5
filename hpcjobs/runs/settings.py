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
_HARMLESS = re.compile(r"[-+]?(?:\d{1,7}(?:\.\d*)?|\.\d+)(?:e[-+]?\d+)?|true|false|yes|no|on|off|", re.IGNORECASE)


def leaves(tree: Mapping, prefix: str = "") -> Iterator[tuple[str, Node]]:
    for key, node in tree.entries.items():
        if isinstance(node, Mapping):
            yield from leaves(node, f"{prefix}{key}.")
        else:
            yield prefix + key, node


def text_of(node: Node) -> str:
    return node.text.strip() if isinstance(node, Scalar) else json.dumps(plain(node), ensure_ascii=False)


def without_secrets(key: str, text: str) -> str:
    """A variable of any name may hold a token, so it is shown only if it is a number or a switch."""
    if _SECRET_KEY.search(key) or (_VARIABLE.search(key) and not _HARMLESS.fullmatch(text)):
        return HIDDEN
    return _SECRET_IN_TEXT.sub(lambda found: (found[1] or found[2]) + HIDDEN, text)


def overrides_in(tree: Mapping) -> dict[str, str]:
    given = ((key, node) for key, node in leaves(tree) if node.place.file.startswith("--set "))
    return {key: without_secrets(key, text_of(node)) for key, node in given}
