"""What a job array of packs asks of Slurm, worked out from what one point asks for."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from hpcjobs.core.units import divide_up, parse_memory, slurm_memory, slurm_time
from hpcjobs.slurm.options import Directives
from hpcjobs.slurm.values import parse_gres, split_gres

_MARGIN_SECONDS = 60  # For the pack's own start and end.
_DIVIDED_GRES = ("gpu", "shard", "mps")  # Others may only select nodes, so they are asked for as they are written.
_GPU_TOTALS = ("gpus", "gpus-per-node")


class PackShape(NamedTuple):
    """A run's record holds these, so that any points can be packed again without a plan."""

    points: int  # In each job, at most.
    parallel: int
    round_seconds: int | None  # A point's time, and the time to end it.
    point: Directives  # What one point asks for.
    may_shrink: bool = True  # Whether the site would take a job with one slot and one round.

    @classmethod
    def read(cls, stored: Mapping[str, Any]) -> "PackShape":
        """Raises KeyError or TypeError if the record is damaged."""
        shape = cls(*(stored[name] for name in cls._fields))
        counts = (shape.points, shape.parallel, 1 if shape.round_seconds is None else shape.round_seconds)
        if not (all(isinstance(each, int) and each > 0 for each in counts) and isinstance(shape.point, dict)):
            raise TypeError("pack")
        return shape

    def jobs(self, count: int) -> int:
        return divide_up(count, self.points)

    def slots(self, count: int) -> int:
        return min(self.parallel, count) if self.may_shrink else self.parallel

    def seconds(self, count: int) -> int | None:
        rounds = divide_up(min(count, self.points) if self.may_shrink else self.points, self.parallel)
        return self.round_seconds and divide_up(rounds * self.round_seconds + _MARGIN_SECONDS, 60) * 60

    def arrays(self, count: int) -> list[int]:
        """The points in each array. A last pack that would leave slots idle is queued alone, and so asks for less."""
        rest = count % self.points
        return [count - rest, rest] if count > rest > 0 and self.slots(rest) < self.parallel else [count]

    def directives(self, count: int) -> Directives:
        """For an array of this many points."""
        slots, jobs = self.slots(count), self.jobs(count)
        own = {name: value for name, value in self.point.items() if name != "signal"}  # The pack warns its points.
        if self.parallel > 1:
            own |= {"nodes": "1"} | ({} if own.keys() & {"ntasks", "ntasks-per-node"} else {"ntasks": "1"})
        scaled = {name: _times(name, value, slots) if isinstance(value, str) else value for name, value in own.items()}
        if seconds := self.seconds(count):
            scaled["time"] = slurm_time(seconds)
        return {**scaled, "array": f"0-{jobs - 1}" if jobs > 1 else "0"}

    @property
    def gpu_options(self) -> dict[str, str]:
        """With these, a step takes one point's GPUs and leaves the rest to the others."""
        options = {name: str(self.point[name]) for name in (*_GPU_TOTALS, "gpus-per-task") if name in self.point}
        if gres := split_gres(str(self.point.get("gres", ""))):
            divided = ",".join(entry for entry in gres if parse_gres(entry).name in _DIVIDED_GRES)
            options |= {"gres": divided or "none"} if divided or not options else {}
        return options


def _times(option: str, value: str, slots: int) -> str:
    if slots == 1:
        return value
    if option in ("ntasks", "ntasks-per-node", "mincpus") and value.isdecimal():
        return str(int(value) * slots)
    if option in ("mem", "tmp"):
        return slurm_memory((parse_memory(value) or 0) * slots)
    if option == "gres":
        return ",".join(_gres_times(entry, slots) for entry in split_gres(value))
    if option in _GPU_TOTALS:
        entries = (f"gpu:{entry.removeprefix('gpu:')}" for entry in split_gres(value))
        return ",".join(_gres_times(entry, slots).removeprefix("gpu:") for entry in entries)
    return value


def _gres_times(entry: str, slots: int) -> str:
    gres = parse_gres(entry)
    return (
        ":".join(filter(None, (gres.name, gres.type, str(gres.number * slots))))
        if gres.name in _DIVIDED_GRES
        else entry
    )
