"""The precision rule. It imports no torch, so the login side plans with the rule that the node applies."""

from __future__ import annotations

import re
from typing import NamedTuple

PRECISIONS = ("fp32", "fp16", "bf16")

_FIRST_TENSOR_CORES = (7, 0)
_FIRST_BF16 = (8, 0)
_TURING_WITHOUT_TENSOR_CORES = re.compile(r"GTX[ _-]?16\d\d|\bT(400|600|1000)\b", re.IGNORECASE)
_AMD_WITH_BF16 = re.compile(r"gfx(908|90a|9[4-9]|1[1-9]\d\d)")


class Card(NamedTuple):
    """What the rule knows of a GPU: an NVIDIA card has a `capability`, an AMD card a `gfx` target."""

    name: str
    capability: tuple[int, int] | None = None
    gfx: str | None = None


def a_card(name: str) -> str:
    """The name with its article. Capitals are read letter by letter: an H100, but a Radeon."""
    return f"an {name}" if re.match(r"[AEIOaeio]|[FHLMNRSX][A-Z0-9]|[fhlmnrsx]\d", name) else f"a {name}"


class Choice(NamedTuple):
    precision: str
    reason: str


class UnsupportedPrecision(Exception):
    """The device cannot compute in the precision that was asked for."""

    def __init__(self, message: str, best: str) -> None:
        super().__init__(message)
        self.best = best


def choose_precision(asked: str, card: Card | None) -> Choice:
    """Resolve `asked` (auto, fp32, fp16 or bf16) for a card, or for the CPU when `card` is None."""
    best = _best_precision(card)
    if asked == "auto":
        return best
    if asked not in PRECISIONS:
        raise UnsupportedPrecision(f"precision {asked!r} is none of auto, {', '.join(PRECISIONS)}", best.precision)
    if card is None and asked == "fp16":
        raise UnsupportedPrecision("precision fp16 needs a GPU, and this job runs on the CPU", best.precision)
    # torch.cuda.is_bf16_supported() is no help: from 2.3 it says True for cards that only emulate bf16.
    if card is not None and asked == "bf16" and card.capability is not None and card.capability < _FIRST_BF16:
        message = f"precision bf16 needs compute capability 8.0, and {a_card(card.name)} has {_dotted(card.capability)}"
        raise UnsupportedPrecision(message, best.precision)
    return Choice(asked, "it was asked for")


def _best_precision(card: Card | None) -> Choice:
    if card is None:
        return Choice("fp32", "the device is a CPU")
    if card.gfx is not None:
        if _AMD_WITH_BF16.match(card.gfx):
            return Choice("bf16", f"{card.name} ({card.gfx}) has native bf16")
        return Choice("fp32", f"{card.name} ({card.gfx}) is not known to have native bf16")
    if card.capability is None:
        return Choice("fp32", f"the compute capability of {card.name} is unknown")
    described = f"{card.name} (compute capability {_dotted(card.capability)})"
    if card.capability >= _FIRST_BF16:
        return Choice("bf16", f"{described} has native bf16")
    if card.capability >= _FIRST_TENSOR_CORES and not _TURING_WITHOUT_TENSOR_CORES.search(card.name):
        return Choice("fp16", f"{described} has tensor cores but no native bf16, so fp16 with loss scaling")
    return Choice("fp32", f"{described} has no tensor cores, so half precision would be no faster")


def _dotted(capability: tuple[int, int]) -> str:
    return "{}.{}".format(*capability)
