"""GPU models, found by any site's or driver's spelling.

In gpus.csv, `architecture` is a compute capability or an AMD target, `memory_gb` lists the sizes that one device
comes in (`?` marks an unverified one), and `spellings` is a pattern for whole words of a simplified name.

chips.csv has the chips' own names, as lspci prints them. Each stands for a model, or, where several models share
the chip, for an architecture.
"""

import csv
import functools
import re
from pathlib import Path
from typing import NamedTuple

from hpcjobs.runtime.precision import Card

_VENDOR_WORDS = r"nvidia|tesla|geforce|quadro|instinct|amd|dgx|hgx|gpu"
_FORM_WORDS = r"sxm\d?|pcie?|nvl(?:ink)?|hbm\d?e?"


class Gpu(NamedTuple):
    """A model, narrowed to one size or MIG slice where its name says so. Memory is in MiB."""

    name: str
    card: Card
    sizes: tuple[int, ...] = ()
    sizes_verified: bool = True
    mig: str | None = None
    spellings: str = ""

    @property
    def is_known(self) -> bool:
        return self.card.capability is not None or self.card.gfx is not None

    @property
    def is_model(self) -> bool:
        """A chip's name may tell the architecture and no more."""
        return bool(self.spellings)

    @property
    def title(self) -> str:
        return f"{self.card.name} {self.mig}" if self.mig else self.card.name


def model(name: str, title: str, architecture: str, sizes: tuple[int, ...], spellings: str) -> Gpu:
    if architecture.startswith("gfx"):
        return Gpu(name, Card(title, gfx=architecture), sizes, spellings=spellings)
    major, _, minor = architecture.partition(".")
    return Gpu(name, Card(title, (int(major), int(minor)) if major else None), sizes, spellings=spellings)


@functools.cache
def _rows(table: str) -> list[list[str]]:
    with Path(__file__).with_name(table).open(encoding="utf-8") as file:
        return list(csv.reader(file))[1:]


@functools.cache
def bundled_models() -> tuple[Gpu, ...]:
    return tuple(
        model(name, title, architecture, tuple(int(size.rstrip("?")) * 1024 for size in sizes.split()), spellings)
        ._replace(sizes_verified="?" not in sizes)
        for name, title, architecture, sizes, spellings in _rows("gpus.csv")
    )  # fmt: skip


@functools.cache
def simplified(name: str) -> str:
    """Lower-case words: `Tesla_V100SXM2-32GB` gives `v100 sxm2 32gb`."""
    spaced = re.sub(f"({_FORM_WORDS})", r" \1 ", re.sub(_VENDOR_WORDS, " ", name.lower()))
    spaced = re.sub(r"\b([avhp]100)(\d\d(?:gb?)?)\b", r"\1 \2", re.sub(r"[^a-z0-9]+", " ", spaced))
    return spaced.strip()


@functools.cache
def identify(name: str, extra_models: tuple[Gpu, ...] = ()) -> Gpu:
    """The GPU that `name` stands for. One that is not in the catalogue keeps its name, and `is_known` is false."""
    if not extra_models and (exact := next((gpu for gpu in bundled_models() if gpu.name == name), None)):
        return exact
    words = simplified(name)
    mig = re.search(r"(?<![a-z0-9])(\d)g (\d+) ?gb", words)
    for gpu in (*extra_models, *_candidates(words)):
        if re.search(rf"\b(?:{gpu.spellings})\b", words):
            break
    else:
        gpu = _by_chip(name, words)
    if mig:
        return gpu._replace(sizes=(int(mig[2]) * 1024,), sizes_verified=True, mig=f"{mig[1]}g.{mig[2]}gb")
    named = [size for size in gpu.sizes if re.search(rf"\b{size // 1024} ?(gb?|gib)?\b", words)]
    if not named and len(gpu.sizes) > 1:
        named = [gpu.sizes[-1]] if re.search(r"\b([pva]100l|v100s|h100 nvl)\b", words) else []
    return gpu._replace(sizes=tuple(named[:1])) if named else gpu


def is_recognised(name: str) -> bool:
    """False only where `identify` knows nothing of the name. It is many times faster for such names."""
    return _any_spelling().search(simplified(name)) is not None


@functools.cache
def _any_spelling() -> re.Pattern[str]:
    spellings = (*(gpu.spellings for gpu in bundled_models()), *(row[0] for row in _rows("chips.csv")))
    return re.compile(rf"\b(?:{'|'.join(spellings)})")


def _by_chip(name: str, words: str) -> Gpu:
    for spellings, meaning in _rows("chips.csv"):
        if re.search(rf"\b(?:{spellings})b?(?:gl)?m?\b", words):
            models = {gpu.name: gpu for gpu in bundled_models()}
            return models.get(meaning) or model(name, name, meaning, (), "")
    return Gpu(name, Card(name))


def _candidates(words: str) -> list[Gpu]:
    # Compiling every pattern would cost more than the rest of a render, and each holds the digits of its name.
    return [gpu for gpu in bundled_models() if re.sub(r"\D", "", gpu.name) in words]
