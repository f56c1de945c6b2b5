"""A node's GPUs by kind, named and sized from its `Gres` and its features."""

import re
from collections import Counter
from typing import NamedTuple

from hpcjobs.hardware.catalogue import Gpu, identify
from hpcjobs.slurm.values import parse_gres, split_gres

# `rack-a10` and `CPU_SKU:2080` name no GPU.
_ABOUT_SOMETHING_ELSE = re.compile(r"cpu|rack|(?<![a-z])row|cab|chassis|switch|leaf|^(no|not|non)[-_]?[a-z]", re.I)
_GPU_MEMORY = re.compile(r"(?:gpu|gpu[-_]?m(?:em(?:ory)?)?|gmem|vram|hbm)[-_:=]?([0-9]{1,3})(?:gi?b?)?", re.I)
_ANY_SIZE = re.compile(r"(?<![0-9.])([0-9]{1,3})gi?b?$", re.I)
_MEMORY_GRES = re.compile(r"(?:min[-_]?)?(?:(?:gpu|g|cuda)[-_]?(?:mem(?:ory)?|v?ram)|vram|hbm)(?:[-_]?[gm]i?b)?")
_MODEL_NAME = re.compile(r"[A-Za-z0-9][\w.+-]*")


class Pool(NamedTuple):
    type: str  # What the catalogue is asked for; empty when nothing names the card.
    number: int
    slurm_name: str  # Empty when Slurm knows the card by no type.
    memory: int | None = None
    capability: str | None = None  # From a feature, for a card that the catalogue lacks.

    @property
    def gpu(self) -> Gpu:
        return identify(self.type)

    @property
    def is_unknown(self) -> bool:
        return not self.gpu.is_known and not self.capability


def gpu_counts(gres: str) -> Counter[str]:
    """By Slurm's type. Shards, MPS and every other resource are left out."""
    counts: Counter[str] = Counter()
    for entry in map(parse_gres, split_gres(gres)):
        if entry.name == "gpu" and entry.number:
            counts[entry.type] += entry.number
    return counts


def typed_pools(counts: Counter[str]) -> list[Pool]:
    return [Pool(name if _MODEL_NAME.fullmatch(name) else "", number, name) for name, number in sorted(counts.items())]


def pools_of(counts: Counter[str], devices: Counter[str], features: list[str], memory: int | None) -> tuple[Pool, ...]:
    """`devices` is what gres.conf lists for the node, and `memory` is the node's own."""
    pools = typed_pools(counts)
    if list(counts) == [""] and devices and (len(devices) == 1 or devices.total() == counts[""]):
        pools = [
            Pool(name if _MODEL_NAME.fullmatch(name) else "", number if len(devices) > 1 else counts[""], "")
            for name, number in sorted(devices.items())
        ]
    features = [feature for feature in features if not _ABOUT_SOMETHING_ELSE.search(feature)]
    pools = [pool if pool.gpu.is_model else _named(pool, pools, features) for pool in pools]
    if sum(not pool.gpu.mig for pool in pools) != 1:
        return tuple(pools)  # A size among the features could be any kind's.
    return tuple(pool if pool.gpu.mig else _sized(pool, features, memory) for pool in pools)


def with_memory_gres(pools: tuple[Pool, ...], gres: str) -> tuple[tuple[Pool, ...], str | None]:
    """The size that a GRES such as `gpumem:no_consume:80G` gives the cards, and the request for cards of that size."""
    entry = next((each for each in split_gres(gres) if _MEMORY_GRES.fullmatch(parse_gres(each).name)), "")
    number = parse_gres(entry).number
    if number < 2:
        return pools, None
    # Sites count in bytes, MB or GB. No card is so small or so large that these could be confused.
    mib = number // 1024**2 if number >= 1024**3 else number if number >= 1024 else number * 1024
    is_a_label = "no_consume" in entry.lower()  # What jobs use up may instead be the sum over the node's cards.
    request = f"{entry.strip().partition(':')[0]}:{entry.strip().rpartition(':')[2]}"
    if len(pools) != 1 or pools[0].gpu.mig:
        return pools, request if is_a_label else None
    each = _listed_size(pools[0], mib)
    summed = None if is_a_label or pools[0].number == 1 else _listed_size(pools[0], mib // pools[0].number)
    size = each or mib if is_a_label else None if each and summed else each or summed
    return (pools[0]._replace(memory=size or pools[0].memory),), request if size and not summed else None


def _listed_size(pool: Pool, mib: int) -> int | None:
    """A card has a little less to give than its name says."""
    return next((size for size in pool.gpu.sizes if 0.9 < mib / size <= 1.02), None)


def _named(pool: Pool, pools: list[Pool], features: list[str]) -> Pool:
    """A card that its type does not identify, named after the only model that it can be."""
    names = [re.split("[:=]", feature)[-1] for feature in features]
    models = {identify(name).name: name for name in reversed(names) if _is_whole_card(name)}
    siblings = {other.gpu.name for other in pools if other.gpu.is_model}
    if pool.gpu.mig:
        parents = siblings or set(models)
        return pool._replace(type=f"{min(parents)}_{pool.type}") if len(parents) == 1 else pool
    if sum(not other.gpu.is_model and not other.gpu.mig for other in pools) > 1:
        return pool
    candidates = [name for model, name in models.items() if model not in siblings]
    chips = [name for name in names if _MODEL_NAME.fullmatch(name) and identify(name).is_known and not models]
    if len(candidates or chips) == 1 and (candidates or not pool.gpu.is_known):
        return pool._replace(type=(candidates or chips)[0])
    labelled = dict(re.findall(r"(?i)\bgpu_(sku|cc)[:=](\S+)", " ".join(features).lower()))
    if len(pools) == 1 and not candidates and _MODEL_NAME.fullmatch(labelled.get("sku", "")):
        capability = re.fullmatch(r"[0-9]{1,2}\.[0-9]", labelled.get("cc", ""))
        return pool._replace(type=labelled["sku"], capability=capability[0] if capability else None)
    return pool


def _is_whole_card(name: str) -> bool:
    return bool(_MODEL_NAME.fullmatch(name)) and identify(name).is_model and not identify(name).mig


def _sized(pool: Pool, features: list[str], node_memory: int | None) -> Pool:
    known = pool.gpu.sizes
    sizes = {int(match[1]) * 1024 for feature in features if (match := _GPU_MEMORY.fullmatch(feature))}
    if known:
        for feature in features:
            if identify(feature).name == pool.gpu.name and len(identify(feature).sizes) == 1:
                sizes.update(identify(feature).sizes)
            elif (match := _ANY_SIZE.search(feature)) and not re.search("mem|ram|mig|ssd|disk|ib|eth", feature, re.I):
                # A bare size may be the node's own memory.
                sizes.update(
                    size for size in [int(match[1]) * 1024] if not 0.85 < (node_memory or 0) / (size or 1) < 1.05
                )
        sizes &= set(known)
    else:
        sizes = {size for size in sizes if size > 8 * 1024}  # `gpu4` and `gpu8` may count cards.
    return pool._replace(memory=min(sizes)) if len(sizes) == 1 and len(known) != 1 else pool
